"""Deep deterministic policy gradient (Lillicrap et al., 2016).

Departures, besides those of `q_learning`: no batch normalization or weight decay, the action
enters the critic's first layer, and a run starts with random actions.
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
    settings: DDPGConfig
    num_critics = 1

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)

        def make(name: str) -> ActorNetwork:
            return ActorNetwork(name, self.encoder, config.model, self.initializer, per_action=1)

        actor, wandering = make("policy"), self.settings.exploration_noise == "ou"
        self.policy = DeterministicPolicy(self.encoder, actor, wandering)
        self.target_actor = self.make_target("target_policy", actor, make)
        self.network_variables += [*self.policy.variables, *self.target_actor.variables]
        optimizer, period = self.make_optimizer(actor.variables), config.learning.actor_period
        self.objectives.append(
            Objective(self.actor_loss, optimizer, "actor_", period, after_step=self._follow)
        )
        self.schedules["action_noise"] = config.schedule("noise_schedule", 0)

    def action_noise(self, env_steps: int, shard: int) -> float:
        return self.schedules["action_noise"](env_steps)

    def exploration(self, env_steps: int, shard: int) -> Exploration:
        noise = self.action_noise(env_steps, shard)
        return super().exploration(env_steps, shard)._replace(noise=noise)

    def next_action(self, batch: Transitions) -> tf.Tensor:
        return tf.tanh(self.target_actor.network(batch.next_features))

    def next_value(self, batch: Transitions) -> tf.Tensor:
        values = self.target_critics.network(batch.next_features, self.next_action(batch))
        return tf.reduce_min(values, axis=0)

    def actor_loss(self, batch: Transitions, scheduled: Tensors) -> Loss:
        action = tf.tanh(self.policy.network(batch.features))
        return -tf.reduce_mean(self.critics(batch.features, action)[0]), {}

    def _follow(self) -> None:
        self.target_actor.update()
        self.target_critics.update()
