"""The base class of algorithms that train a stochastic policy pi and a state-value network V.

All of them depart from their papers in these ways:
- An episode that is cut by a time limit bootstraps from its true final observation.
- Observations, rewards and value targets are normalized.

After the first round, the observation statistics change only between an update and the next
collection. Without policy lag, an update's first importance ratio is therefore 1.
"""

import abc
from typing import NamedTuple

import tensorflow as tf

from distrl.algorithms.settings.policy_gradient import ActorCriticConfig
from distrl.config.config import Config
from distrl.core.algorithm import Algorithm, Loss, Tensors
from distrl.core.sequence_batch import SequenceBatch
from distrl.core.spaces import Spaces
from distrl.networks.layers import Initializer
from distrl.networks.reward_scale import RewardScale
from distrl.ops.distributions import Distribution
from distrl.ops.loops import merged
from distrl.ops.moments import Moments
from distrl.ops.returns import Outcomes, generalized_advantages
from distrl.policies.actor_critic import ActorCritic, Subsequences
from distrl.policies.stochastic import StochasticPolicy


class Prepared(NamedTuple):
    """A batch of T steps of B environments, with the value network's estimates for it."""

    batch: SequenceBatch  # Its rewards, like the values below, are divided by `reward_scale`.
    subsequences: Subsequences  # The networks' inputs, cut into runs of consecutive steps.
    value: tf.Tensor  # [T, B], the value of `batch.observation`.
    final_value: tf.Tensor  # [T, B], the value of `batch.final_observation`.


class Steps(NamedTuple):
    """What the losses need to know about each step.

    In `Samples`, each field is [N, L, ...] for N subsequences of L steps. `policy_loss` and
    `value_error` get them flattened to [N * L, ...]. `old_value` and `value_target` are in the
    value network's normalized units.
    """

    action: tf.Tensor
    old_log_prob: tf.Tensor  # Under the policy that acted.
    advantage: tf.Tensor
    old_value: tf.Tensor  # The value estimate from which `advantage` was computed.
    value_target: tf.Tensor


type Samples = tuple[Subsequences, Steps]


class PolicyGradient(Algorithm):
    """An actor-critic algorithm with a stochastic policy.

    A subclass sets `objectives` and implements `estimate`. It may override `policy_loss` and
    `value_error`.
    """

    policy: StochasticPolicy
    settings: ActorCriticConfig
    # Whether advantages are estimated again before each epoch, with the current value network.
    recomputes_advantages = False
    # The smallest divisor in normalizing advantages, in standard deviations of the returns.
    advantage_floor = 0.0

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config)
        self.settings = settings = config.learning_as(ActorCriticConfig)
        self.initializer = Initializer.of(config)
        self.model = ActorCritic(
            spaces, config.model, settings.initial_action_std, config.train_length, self.initializer
        )
        self.policy, self.value = self.model.policy, self.model.value
        # The scale is set only once, because the value network adapts its own units (PopArt).
        self.reward_scale = RewardScale(enabled=settings.scales_rewards, keeps_updating=False)
        self.network_variables = [*self.model.variables, *self.reward_scale.variables]
        self.schedules = {
            "learning_rate": config.rate_schedule(),
            "entropy_weight": config.schedule("entropy_schedule", settings.entropy_regularization),
        }

    @abc.abstractmethod
    def estimate(self, prepared: Prepared) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each action's advantage and each state's value target, both [T, B]."""

    def policy_loss(self, distribution: Distribution, steps: Steps, scheduled: Tensors) -> Loss:
        """Returns the policy-gradient loss (Williams, 1992), and no metrics.

        L = -mean(log pi(a | s) * advantage)
        """
        return -tf.reduce_mean(distribution.log_prob(steps.action) * steps.advantage), {}

    def value_error(self, value: tf.Tensor, steps: Steps) -> tf.Tensor:
        """Returns each step's value loss, (V(s) - value_target)^2, in normalized units."""
        return tf.square(value - steps.value_target)

    def advantages(self, prepared: Prepared, lambda_value: float) -> tf.Tensor:
        """Returns generalized advantage estimates [T, B] (GAE; Schulman et al., 2016).

        delta[t] = r[t] + gamma * V(s[t + 1]) - V(s[t])
        advantage[t] = delta[t] + gamma * lambda * advantage[t + 1]
        """
        batch, _, value, final_value = prepared
        discount = self.current.get("discount", float(self.settings.discount_factor))
        return generalized_advantages(
            Outcomes.of(batch), value, final_value, discount, lambda_value
        )

    def prepare(self, batch: SequenceBatch) -> tuple[tuple[Prepared, Samples], Tensors]:
        batch = batch._replace(reward=self.reward_scale.scaled(batch.reward, self.pooled))
        subsequences, final_value = self.model.read(batch)
        value = self.model.values(subsequences, batch.reward.shape)
        prepared = Prepared(batch, subsequences, value, final_value)

        advantage, target = self.estimate(prepared)
        self.value.rescale(target, self.pooled)
        unexplained = tf.math.divide_no_nan(
            tf.math.reduce_variance(target - value), tf.math.reduce_variance(target)
        )
        return (prepared, self._samples(prepared, advantage, target)), {
            "explained_variance": 1 - unexplained,
            "advantages": advantage * self.reward_scale.value,
            "returns": target * self.reward_scale.value,
            "values": value * self.reward_scale.value,
        }

    def samples(self, prepared: tuple[Prepared, Samples], seed: tf.Tensor) -> Samples:
        before, samples = prepared
        if not self.recomputes_advantages:
            return samples
        value = self.model.values(before.subsequences, before.value.shape)
        return self._samples(before, *self.estimate(before._replace(value=value)))

    def loss(self, samples: Samples, scheduled: Tensors) -> Loss:
        """Returns the actor-critic loss (Mnih et al., 2016), and its parts as metrics.

        L = policy_loss + value_pred_loss_coef * mean(value_error)
            - entropy_weight * mean(entropy of pi(. | s))
        """
        distribution, value = self.model(samples[0])
        steps = Steps(*map(merged, samples[1]))
        policy_loss, metrics = self.policy_loss(distribution, steps, scheduled)
        value_loss = tf.reduce_mean(self.value_error(value, steps))
        entropy = tf.reduce_mean(distribution.entropy())
        loss = policy_loss + self.settings.value_pred_loss_coef * value_loss
        parts = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        return loss - scheduled["entropy_weight"] * entropy, metrics | parts

    def final_values(self, batch: SequenceBatch) -> tf.Tensor:
        return self.model.read(batch)[1] * self.reward_scale.value_or(0.0)

    def normalize_with(self, observations: Moments) -> None:
        self.policy.encoder.assign(observations)

    def _samples(self, prepared: Prepared, advantage: tf.Tensor, target: tf.Tensor) -> Samples:
        """Normalizes the advantages and values [T, B], and cuts the steps into subsequences."""
        if self.settings.normalize_advantages:
            advantage -= tf.reduce_mean(advantage)
            floor = self.advantage_floor * self.value.spread
            advantage /= tf.maximum(tf.math.reduce_std(advantage), floor) + 1e-8
        batch, normalize = prepared.batch, self.value.normalize
        steps = (
            batch.action,
            batch.log_prob,
            advantage,
            normalize(prepared.value),
            normalize(target),
        )
        return prepared.subsequences, Steps(*map(self.model.cut, steps))
