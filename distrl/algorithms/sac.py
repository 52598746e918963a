"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018).

Departures, besides those of `q_learning`: an n-step return counts the entropy only at its end, and
the temperature shares the actor's optimizer.
"""

import math

import tensorflow as tf

from distrl.algorithms.critic_learning import CriticLearning
from distrl.algorithms.q_learning import Transitions
from distrl.algorithms.settings.sac import SACConfig
from distrl.config.config import Config
from distrl.core.algorithm import Loss, Objective, Tensors
from distrl.core.spaces import Spaces
from distrl.policies.bounded import ActorNetwork, SquashedPolicy


class SAC(CriticLearning):
    policy: SquashedPolicy
    settings: SACConfig

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        actor = ActorNetwork("policy", self.encoder, config.model, self.initializer, per_action=2)
        self.policy = SquashedPolicy(self.encoder, actor)
        first, wanted = self.settings.initial_temperature, self.settings.target_entropy
        self._log_temperature = tf.Variable(math.log(first), name="log_temperature")
        self._target_entropy = -spaces.action.width if wanted is None else wanted
        self.network_variables += [*self.policy.variables, self._log_temperature]
        optimizer = self.make_optimizer([*actor.variables, self._log_temperature])
        self.objectives = [
            self.objectives[0]._replace(after_step=self.target_critics.update),
            Objective(self.actor_loss, optimizer, "actor_", config.learning.actor_period),
        ]

    def next_value(self, batch: Transitions) -> tf.Tensor:
        action, log_prob = self.policy.sample(batch.next_features, batch.noise[:, 0])
        value = tf.minimum(*self.target_critics.network(batch.next_features, action))
        return value - tf.exp(self._log_temperature) * log_prob

    def actor_loss(self, batch: Transitions, scheduled: Tensors) -> Loss:
        action, log_prob = self.policy.sample(batch.features, batch.noise[:, 1])
        value = tf.reduce_mean(tf.minimum(*self.critics(batch.features, action)))
        entropy = -tf.reduce_mean(log_prob)
        temperature = tf.stop_gradient(tf.exp(self._log_temperature))
        # Lowers the temperature while there is more entropy than wanted.
        excess = self._log_temperature * tf.stop_gradient(entropy - self._target_entropy)
        loss = -(value + temperature * entropy) + excess - tf.stop_gradient(excess)
        return loss, {"entropy": entropy, "temperature": temperature}
