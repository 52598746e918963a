"""Advantage-weighted regression (Peng et al., 2019): imitates past actions, the better ones more.

It departs from the paper in these ways, besides those listed in `policy_gradient`:
- The policy and the value network are trained together, on sequences from the replay buffer.
- Advantages are normalized.
- `sampling_awr` imitates new actions drawn from the policy, in place of the action that was taken,
  and weighs them by a Q network.
"""

from typing import Any

import tensorflow as tf

from distrl.algorithms.policy_gradient import PolicyGradient, Prepared, Steps
from distrl.algorithms.settings.awr import AWRConfig, SamplingAWRConfig
from distrl.config.config import Config
from distrl.core.algorithm import Loss, Objective, Tensors
from distrl.core.policy import Exploration
from distrl.core.spaces import Spaces
from distrl.networks.encoder import action_features
from distrl.ops.distributions import Distribution
from distrl.ops.loops import merged, split
from distrl.policies.actor_critic import Subsequences


class AWR(PolicyGradient):
    """Fits the policy to replayed actions by maximum likelihood, weighted by GAE advantages."""

    settings: AWRConfig

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.objectives = [Objective(self.loss, self.make_optimizer(self.model.weights))]

    def estimate(self, prepared: Prepared) -> tuple[tf.Tensor, tf.Tensor]:
        advantage = self.advantages(prepared, self.settings.lambda_value)
        return advantage, prepared.value + advantage

    def policy_loss(self, distribution: Distribution, steps: Steps, scheduled: Tensors) -> Loss:
        """Returns the weighted regression loss (Peng et al., 2019).

        weight = min(exp(advantage / awr_temperature), max_weight)
        L = -mean(weight * log pi(a | s))
        """
        weight = tf.exp(steps.advantage / self.settings.awr_temperature)
        weight = tf.minimum(weight, self.settings.max_weight)
        loss = -tf.reduce_mean(weight * distribution.log_prob(steps.action))
        return loss, {"mean_weight": tf.reduce_mean(weight)}


class SamplingAWR(AWR):
    """AWR on K = `num_action_samples` actions that are drawn from the policy at each step.

    Q(s, a) = V(s) + f(s, a), where the network f is fitted to the advantages of the actions taken.
    """

    settings: SamplingAWRConfig

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self._actions = spaces.action
        width = action_features(self._actions, tf.zeros([1, spaces.action.width])).shape[1]
        self._q = self.policy.trunk.head(
            "q", config.model.value_fc_layers, 1, 0.1, extra_inputs=width
        )
        self.network_variables += self._q.variables
        self.objectives.append(
            Objective(self._q_loss, self.make_optimizer(self._q.variables, "q_"), "q_")
        )

    def samples(self, prepared: Any, seed: tf.Tensor) -> Any:
        """Returns the subsequences, the steps with drawn actions, and the original steps.

        The drawn actions are [N, L, K, A], for N subsequences of L steps. Their advantages
        [N, L, K] are f(s, a) minus its mean over the K actions, scaled to a standard deviation of 1
        if `normalize_advantages` is on.
        """
        subsequences, taken = super().samples(prepared, seed)
        shape = [self.settings.num_action_samples, subsequences.ended.shape.num_elements()]
        actions = self.model(subsequences)[0].sample(self.policy.noise(seed, shape, Exploration()))
        q = self._advantage_of(subsequences, actions)
        advantage = q - tf.reduce_mean(q, axis=0)
        if self.settings.normalize_advantages:
            advantage /= tf.math.reduce_std(advantage) + 1e-8
        action, advantage = (
            split(_swapped(x), subsequences.ended.shape) for x in (actions, advantage)
        )
        return subsequences, taken._replace(action=action, advantage=advantage), taken

    def policy_loss(self, distribution: Distribution, steps: Steps, scheduled: Tensors) -> Loss:
        """Returns the loss of `AWR.policy_loss`, averaged over the K drawn actions too."""
        by_sample = steps._replace(
            action=_swapped(steps.action), advantage=_swapped(steps.advantage)
        )
        return super().policy_loss(distribution, by_sample, scheduled)

    def _q_loss(self, samples: Any, scheduled: Tensors) -> Loss:
        """Returns mean((f(s, a) - advantage)^2) over the actions that were taken."""
        subsequences, _, taken = samples
        predicted = self._advantage_of(subsequences, merged(taken.action)[None])[0]
        return tf.reduce_mean(tf.square(predicted - merged(taken.advantage))), {}

    def _advantage_of(self, subsequences: Subsequences, actions: tf.Tensor) -> tf.Tensor:
        """Returns f(s, a) as [K, N * L], for `actions` [K, N * L, A]."""
        hidden = tf.tile(self.model.hidden(subsequences), [actions.shape[0], 1])
        inputs = tf.concat([hidden, action_features(self._actions, merged(actions))], axis=1)
        return tf.reshape(self._q(inputs), actions.shape[:2])


def _swapped(tensor: tf.Tensor) -> tf.Tensor:
    return tf.experimental.numpy.swapaxes(tensor, 0, 1)
