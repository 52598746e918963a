"""Deep deterministic policy gradient (Lillicrap et al., 2016).

It departs from the paper in these ways, besides those listed in `q_learning`:
- There is no batch normalization or weight decay.
- The action enters the critic at its first layer.
- A run starts with uniformly random actions.
"""

import tensorflow as tf

from distrl.algorithms.critic_learning import CriticLearning
from distrl.algorithms.q_learning import Transitions
from distrl.algorithms.settings.ddpg import DDPGConfig
from distrl.config.config import Config
from distrl.core.algorithm import Loss, Objective, Tensors
from distrl.core.policy import Exploration
from distrl.core.spaces import Spaces
from distrl.policies.bounded import ActorNetwork, DeterministicPolicy


class DDPG(CriticLearning):
    """Trains a deterministic actor mu(s) and one critic, and explores by adding action noise."""

    settings: DDPGConfig
    num_critics = 1

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)

        def make(name: str) -> ActorNetwork:
            return ActorNetwork(name, self.encoder, config.model, self.initializer, per_action=1)

        actor, uses_ou_noise = make("policy"), self.settings.exploration_noise == "ou"
        self.policy = DeterministicPolicy(self.encoder, actor, uses_ou_noise)
        self.target_actor = self.make_target("target_policy", actor, make)
        self.network_variables += [*self.policy.variables, *self.target_actor.variables]
        optimizer, period = self.make_optimizer(actor.variables), config.learning.actor_period
        self.objectives.append(
            Objective(self.actor_loss, optimizer, "actor_", period, after_step=self._update_targets)
        )
        self.schedules["action_noise"] = config.schedule("noise_schedule", 0)

    def action_noise(self, env_steps: int, shard: int) -> float:
        """Returns a shard's noise level: a standard deviation, where 1 is half the action range."""
        return self.schedules["action_noise"](env_steps)

    def exploration(self, env_steps: int, shard: int) -> Exploration:
        noise = self.action_noise(env_steps, shard)
        return super().exploration(env_steps, shard)._replace(noise=noise)

    def next_action(self, batch: Transitions) -> tf.Tensor:
        """Returns the target actor's action mu_target(s') as [N, A], between -1 and 1."""
        return tf.tanh(self.target_actor.network(batch.next_features))

    def next_value(self, batch: Transitions) -> tf.Tensor:
        """Returns min_i Q_target_i(s', next_action) as [N]. DDPG has one critic, and TD3 two."""
        values = self.target_critics.network(batch.next_features, self.next_action(batch))
        return tf.reduce_min(values, axis=0)

    def actor_loss(self, batch: Transitions, scheduled: Tensors) -> Loss:
        """Returns the deterministic policy-gradient loss (Lillicrap et al., 2016).

        L = -mean(Q_1(s, mu(s))), where Q_1 is the first critic
        """
        action = tf.tanh(self.policy.network(batch.features))
        return -tf.reduce_mean(self.critics(batch.features, action)[0]), {}

    def _update_targets(self) -> None:
        """Runs after each step of the actor, so that TD3 delays its target networks too."""
        self.target_actor.update()
        self.target_critics.update()
