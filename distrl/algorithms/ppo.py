"""Proximal Policy Optimization (Schulman et al., 2017), with the clipped objective.

Departures from the paper:
  * Advantages are recomputed before every epoch, and normalized over the whole batch.
  * Time limits bootstrap from the episode's true final observation.
  * Observations and value targets are normalized. The observation statistics change only after
    the epochs, so that without policy lag the first importance ratio is 1.
"""

from typing import NamedTuple

import tensorflow as tf

from distrl.core.algorithm import Objective, Tensors
from distrl.core.config import Config
from distrl.core.randomness import Purpose, generator
from distrl.core.sequence import Sequence
from distrl.core.spaces import Spaces
from distrl.networks.value import ValueNetwork
from distrl.ops.adam import Adam
from distrl.ops.moments import Moments
from distrl.ops.returns import generalized_advantages
from distrl.policies.stochastic import StochasticPolicy


class Prepared(NamedTuple):
    batch: Sequence
    features: tf.Tensor  # [T x B, width], the normalized observations.
    old_value: tf.Tensor  # [T, B], before this iteration's updates.
    final_value: tf.Tensor  # [T, B], of `batch.final_observation`, likewise.


class Samples(NamedTuple):
    """Each [N, ...]. Values are in the value network's normalized units."""

    features: tf.Tensor
    action: tf.Tensor
    old_log_prob: tf.Tensor
    advantage: tf.Tensor
    old_value: tf.Tensor
    value_target: tf.Tensor


class PPO:
    def __init__(self, config: Config, spaces: Spaces) -> None:
        self._config = ppo = config.ppo
        self._final_iteration = config.final_iteration
        self.num_epochs, self.minibatch_size = ppo.num_epochs, config.minibatch_size

        rng = generator(config.seed, Purpose.WEIGHTS)
        self.policy = StochasticPolicy(spaces, ppo.actor_fc_layers, ppo.initial_action_std, rng)
        self.value = ValueNetwork(self.policy.normalizer.width, ppo.value_fc_layers, rng)
        trainable = [*self.policy.trainable_variables, *self.value.network.variables]
        optimizer = Adam("adam", trainable, max_norm=ppo.gradient_clipping)
        self.objectives = [Objective(self.loss, optimizer)]
        self.variables = [*self.policy.variables, *self.value.variables, *optimizer.variables]

    def learning_rate(self, iteration: int) -> float:
        return self._config.learning_rate * (1 - iteration / self._final_iteration)

    def prepare(self, batch: Sequence) -> tuple[Prepared, Tensors]:
        features = self.policy.normalizer(batch.observation)
        final_features = self.policy.normalizer(batch.final_observation)
        value = tf.reshape(self.value(features), batch.reward.shape)
        final_value = tf.reshape(self.value(final_features), batch.reward.shape)
        prepared = Prepared(batch, features, value, final_value)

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

    def samples(self, prepared: Prepared) -> Samples:
        batch = prepared.batch
        value = tf.reshape(self.value(prepared.features), batch.reward.shape)
        advantage, target = self._advantage_and_target(prepared, value)
        advantage = (advantage - tf.reduce_mean(advantage)) / (tf.math.reduce_std(advantage) + 1e-8)
        return Samples(
            features=prepared.features,
            action=self.policy.flatten_action(batch.action),
            old_log_prob=tf.reshape(batch.log_prob, [-1]),
            advantage=tf.reshape(advantage, [-1]),
            old_value=tf.reshape(self.value.normalize(prepared.old_value), [-1]),
            value_target=tf.reshape(self.value.normalize(target), [-1]),
        )

    def loss(self, samples: Samples) -> tuple[tf.Tensor, Tensors]:
        config = self._config
        distribution = self.policy.distribution(samples.features)
        log_ratio = distribution.log_prob(samples.action) - samples.old_log_prob
        # Far beyond any clip range, but short of overflow, whose gradient would be NaN.
        ratio = tf.exp(tf.minimum(log_ratio, 20.0))
        limit = config.importance_ratio_clipping or float("inf")
        clipped_ratio = tf.clip_by_value(ratio, 1 - limit, 1 + limit)
        gain = tf.minimum(ratio * samples.advantage, clipped_ratio * samples.advantage)

        value = self.value.normalized(samples.features)
        error = tf.square(value - samples.value_target)
        if reach := config.value_clipping:
            near = tf.clip_by_value(value, samples.old_value - reach, samples.old_value + reach)
            error = tf.maximum(error, tf.square(near - samples.value_target))

        policy_loss, value_loss = -tf.reduce_mean(gain), tf.reduce_mean(error)
        entropy = tf.reduce_mean(distribution.entropy())
        loss = policy_loss + config.value_pred_loss_coef * value_loss
        loss -= config.entropy_regularization * entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": tf.reduce_mean(ratio - 1 - log_ratio),
            "clip_fraction": tf.reduce_mean(tf.cast(tf.abs(ratio - 1) > limit, tf.float32)),
        }

    def after_update(self, observations: Moments) -> None:
        self.policy.normalizer.assign(observations)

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
