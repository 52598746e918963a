"""The base class of DDPG, TD3 and SAC: critics Q(s, a), and an actor that maximizes them.

In these algorithms "actor" means the policy network, not a process that steps environments.
Actions are continuous and bounded. The networks take and give them scaled to between -1 and 1.
"""

import abc

import tensorflow as tf

from distrl.algorithms.q_learning import QLearning, Transitions
from distrl.config.config import Config
from distrl.core.algorithm import Loss, Objective, Tensors
from distrl.core.policy import Exploration
from distrl.core.spaces import Spaces
from distrl.errors import FatalError
from distrl.networks.q_networks import Critics
from distrl.ops.noise import standard_normal
from distrl.policies.bounded import BoundedPolicy


class CriticLearning(QLearning):
    """Trains `num_critics` critics, each with a target network.

    A subclass sets `policy`, implements `next_value`, adds the actor's objective, and updates the
    target networks in an objective's `after_step`.
    """

    policy: BoundedPolicy
    num_critics = 2

    def __init__(self, config: Config, spaces: Spaces) -> None:
        if len(spaces.action.options) or not spaces.action.bounds.bounded.all():
            raise FatalError(
                f"--algorithm={config.algorithm} needs Box actions with finite bounds, "
                f"not {spaces.action}. Use ppo, which takes any action space."
            )
        super().__init__(config, spaces)

        def make(name: str) -> Critics:
            return Critics(name, self.encoder, config.model, self.initializer, self.num_critics)

        self.critics = make("critic")
        self.target_critics = self.make_target("target_critic", self.critics, make)
        self.network_variables = [*self.critics.variables, *self.target_critics.variables]
        optimizer = self.make_optimizer(self.critics.variables, "critic_")
        self.objectives = [Objective(self.critic_loss, optimizer, "critic_")]

    @abc.abstractmethod
    def next_value(self, batch: Transitions) -> tf.Tensor:
        """Returns the value [N] of `batch.next_features`, from which the critics bootstrap."""

    def exploration(self, env_steps: int, shard: int) -> Exploration:
        """Acts uniformly at random until `initial_collect_steps`, except after a warm start."""
        early = env_steps < self.settings.initial_collect_steps
        return Exploration(random=float(early and not self.config.model.warmstart_path))

    def samples(self, prepared: Transitions, seed: tf.Tensor) -> Transitions:
        """Adds standard normal noise [N, 2, A] to the transitions.

        `noise[:, 0]` is for the next action in the critics' target, and `noise[:, 1]` is for the
        action in the actor's loss.
        """
        count, width = prepared.action.shape
        return prepared._replace(noise=standard_normal((count, 2, width), seed))

    def critic_loss(self, batch: Transitions, scheduled: Tensors) -> Loss:
        """Returns the squared TD error, averaged over the critics (Lillicrap et al., 2016).

            L = mean(w * mean_i (Q_i(s, a) - R - d * next_value(s'))^2)

        Q_i is critic i, and `Transitions` defines the other symbols. No gradient flows through the
        target. The metric `q_value` is the first critic's mean, in the environment's reward units.
        """
        values, target = self._values_and_target(batch)
        errors = tf.add_n([tf.square(value - target) for value in values]) / len(values)
        q_value = tf.reduce_mean(values[0]) * self.reward_scale.value
        return tf.reduce_mean(batch.weight * errors), {"q_value": q_value}

    def abs_td_error(self, transitions: Transitions) -> tf.Tensor:
        """Returns the first critic's |TD error| [N]. The target's noise has a fixed seed."""
        values, target = self._values_and_target(self.samples(transitions, tf.constant([0, 0])))
        return tf.abs(values[0] - target)

    def _values_and_target(self, batch: Transitions) -> tuple[list[tf.Tensor], tf.Tensor]:
        target = tf.stop_gradient(batch.reward + batch.discount * self.next_value(batch))
        return self.critics(batch.features, self.policy.unit(batch.action)), target
