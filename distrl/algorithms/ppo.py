"""Proximal Policy Optimization (Schulman et al., 2017), with the clipped objective.

Departures from the paper:
  * Advantages are recomputed before every epoch (not with images), and normalized over the batch.
  * Time limits bootstrap from the episode's true final observation.
  * Observations and value targets are normalized. The observation statistics change only after
    the epochs, so that without policy lag the first importance ratio is 1.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from distrl.core.algorithm import Objective, Tensors
from distrl.core.config import Config
from distrl.core.environment import Arrays
from distrl.core.randomness import Purpose, generator
from distrl.core.sequence import Sequence
from distrl.core.spaces import Spaces
from distrl.core.tensors import to_array, to_tensor
from distrl.networks.layers import Initializer
from distrl.ops.moments import Moments
from distrl.ops.optimizers import OPTIMIZERS
from distrl.ops.returns import generalized_advantages
from distrl.policies.actor_critic import ActorCritic, Pieces, merged


class Prepared(NamedTuple):
    batch: Sequence
    pieces: Pieces
    old_value: tf.Tensor  # [T, B], before this iteration's updates.
    final_value: tf.Tensor  # [T, B], of `batch.final_observation`, likewise.


class Steps(NamedTuple):
    """What the loss needs of each step. Values are in the value network's normalized units."""

    action: tf.Tensor
    old_log_prob: tf.Tensor
    advantage: tf.Tensor
    old_value: tf.Tensor
    value_target: tf.Tensor


class PPO:
    def __init__(self, config: Config, spaces: Spaces) -> None:
        self._config = ppo = config.ppo
        self.num_epochs = ppo.num_epochs
        self.num_samples = config.batch_size // config.train_length
        self.num_minibatches = config.batch_size // config.minibatch_size

        init = Initializer(generator(config.seed, Purpose.WEIGHTS), config.model.initializer)
        self.model = ActorCritic(
            spaces, config.model, ppo.initial_action_std, config.train_length, init
        )
        self.policy, self.value = self.model.policy, self.model.value
        optimizer = OPTIMIZERS[ppo.optimizer](
            ppo.optimizer, self.model.trainable, ppo.gradient_clipping
        )
        self.objectives = [Objective(self.loss, optimizer)]
        self._rate_factor = tf.Variable(1.0, name="rate_factor")
        optimizer.variables += [self._rate_factor] if ppo.target_kl else []
        self.variables = [*self.model.variables, *optimizer.variables]

        rate = ppo.learning_rate if ppo.target_kl else f"linear({ppo.learning_rate}, 0)"
        self._schedules = {
            "learning_rate": config.schedule("learning_rate_schedule", rate),
            "entropy_weight": config.schedule("entropy_schedule", ppo.entropy_regularization),
            "clip_range": config.schedule("clip_schedule", ppo.importance_ratio_clipping),
        }
        self._clips = bool(ppo.clip_schedule or ppo.importance_ratio_clipping)
        recompute = ppo.recompute_advantages
        self._recompute = not self.policy.encoder.images if recompute is None else recompute

    def scheduled(self, env_steps: int) -> dict[str, float]:
        values = {name: schedule(env_steps) for name, schedule in self._schedules.items()}
        if self._config.target_kl:
            values["learning_rate"] *= to_array(self._rate_factor.read_value())
        return values

    def prepare(self, batch: Sequence) -> tuple[Prepared, Tensors]:
        pieces, final_value = self.model.read(batch)
        value = self.model.values(pieces, batch.reward.shape)
        prepared = Prepared(batch, pieces, value, final_value)

        advantage, target = self._advantage_and_target(prepared, value)
        self.value.rescale(target)
        unexplained = tf.math.divide_no_nan(
            tf.math.reduce_variance(target - value), tf.math.reduce_variance(target)
        )
        return prepared, {
            "explained_variance": 1 - unexplained,
            "advantages": advantage,
            "returns": target,
            "values": value,
        }

    def samples(self, prepared: Prepared) -> tuple[Pieces, Steps]:
        batch, pieces, value, _ = prepared
        value = self.model.values(pieces, value.shape) if self._recompute else value
        advantage, target = self._advantage_and_target(prepared, value)
        advantage = (advantage - tf.reduce_mean(advantage)) / (tf.math.reduce_std(advantage) + 1e-8)
        old_value, target = self.value.normalize(prepared.old_value), self.value.normalize(target)
        steps = (batch.action, batch.log_prob, advantage, old_value, target)
        return pieces, Steps(*map(self.model.cut, steps))

    def loss(self, samples: tuple[Pieces, Steps], scheduled: Tensors) -> tuple[tf.Tensor, Tensors]:
        config, steps = self._config, Steps(*map(merged, samples[1]))
        distribution, value = self.model(samples[0])
        log_ratio = distribution.log_prob(steps.action) - steps.old_log_prob
        # Far beyond any clip range, but short of overflow, whose gradient would be NaN.
        ratio = tf.exp(tf.minimum(log_ratio, 20.0))
        limit = scheduled["clip_range"] if self._clips else float("inf")
        clipped_ratio = tf.clip_by_value(ratio, 1 - limit, 1 + limit)
        gain = tf.minimum(ratio * steps.advantage, clipped_ratio * steps.advantage)

        error = tf.square(value - steps.value_target)
        if reach := config.value_clipping:
            near = tf.clip_by_value(value, steps.old_value - reach, steps.old_value + reach)
            error = tf.maximum(error, tf.square(near - steps.value_target))

        policy_loss, value_loss = -tf.reduce_mean(gain), tf.reduce_mean(error)
        entropy = tf.reduce_mean(distribution.entropy())
        loss = policy_loss + config.value_pred_loss_coef * value_loss
        loss -= scheduled["entropy_weight"] * entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": tf.reduce_mean(ratio - 1 - log_ratio),
            "clip_fraction": tf.reduce_mean(tf.cast(tf.abs(ratio - 1) > limit, tf.float32)),
        }

    def after_update(self, observations: Moments, metrics: Arrays) -> None:
        self.policy.encoder.assign(observations)
        if target := self._config.target_kl:
            # The divergence grows about as the square of the rate; go half of the way there.
            change = np.clip((target / max(metrics["kl"], 1e-12)) ** 0.25, 1 / 1.5, 1.5)
            factor = np.clip(to_array(self._rate_factor.read_value()) * change, 1e-3, 10)
            self._rate_factor.assign(to_tensor(np.float32(factor)), read_value=False)

    def _advantage_and_target(
        self, prepared: Prepared, value: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        config, batch = self._config, prepared.batch

        def advantages(lambda_value: float) -> tf.Tensor:
            return generalized_advantages(
                reward=batch.reward,
                value=value,
                final_value=prepared.final_value,
                terminated=batch.terminated,
                truncated=batch.truncated,
                discount=float(config.discount_factor),
                lambda_value=lambda_value,
            )

        advantage = advantages(config.lambda_value if config.use_gae else 1.0)
        return advantage, value + (advantage if config.use_td_lambda_return else advantages(1.0))
