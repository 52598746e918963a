"""What DDPG, TD3 and SAC share: critics of bounded actions, and an actor that climbs them."""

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
    """A subclass gives the policy, the value of what follows, and the actor's objective."""

    policy: BoundedPolicy
    num_critics = 2

    def __init__(self, config: Config, spaces: Spaces) -> None:
        if len(spaces.action.options) or not spaces.action.bounds.bounded.all():
            raise FatalError(
                f"--algorithm={config.algorithm} needs Box actions with finite bounds, "
                f"not {spaces.action}. ppo takes any."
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
        """[N], of `batch.next_features`."""

    def exploration(self, env_steps: int, shard: int) -> Exploration:
        early = env_steps < self.settings.initial_collect_steps
        return Exploration(random=float(early and not self.config.model.warmstart_path))

    def samples(self, prepared: Transitions, seed: tf.Tensor) -> Transitions:
        """Adds standard normal noise [N, 2, A]: for the next action, and for the actor's own."""
        count, width = prepared.action.shape
        return prepared._replace(noise=standard_normal((count, 2, width), seed))

    def critic_loss(self, batch: Transitions, scheduled: Tensors) -> Loss:
        values, target = self._values_and_target(batch)
        errors = tf.add_n([tf.square(value - target) for value in values]) / len(values)
        q_value = tf.reduce_mean(values[0]) * self.reward_scale.value
        return tf.reduce_mean(batch.weight * errors), {"q_value": q_value}

    def abs_td_error(self, transitions: Transitions) -> tf.Tensor:
        values, target = self._values_and_target(self.samples(transitions, tf.constant([0, 0])))
        return tf.abs(values[0] - target)

    def _values_and_target(self, batch: Transitions) -> tuple[list[tf.Tensor], tf.Tensor]:
        target = tf.stop_gradient(batch.reward + batch.discount * self.next_value(batch))
        return self.critics(batch.features, self.policy.unit(batch.action)), target
