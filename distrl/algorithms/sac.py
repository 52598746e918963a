"""Soft actor-critic with a learned temperature alpha (Haarnoja et al., 2018).

It departs from the paper in these ways, besides those listed in `q_learning`:
- An n-step return includes the entropy bonus only at the state that it bootstraps from.
- The temperature shares the actor's optimizer, and its loss has log(alpha) in place of alpha.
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
    """Trains a tanh-Gaussian actor pi and two critics to maximize return plus alpha * entropy."""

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
        """Returns the soft value [N] of the next state (Haarnoja et al., 2018).

        min_i Q_target_i(s', a') - alpha * log pi(a' | s'), where a' is drawn from pi(. | s')
        """
        action, log_prob = self.policy.sample(batch.next_features, batch.noise[:, 0])
        value = tf.minimum(*self.target_critics.network(batch.next_features, action))
        return value - tf.exp(self._log_temperature) * log_prob

    def actor_loss(self, batch: Transitions, scheduled: Tensors) -> Loss:
        """Returns one loss that trains the actor and the temperature (Haarnoja et al., 2018).

            entropy = -mean(log pi(a | s)), where a is a reparameterized draw from pi(. | s)
            L_actor = -mean(min_i Q_i(s, a)) - alpha * entropy, with alpha held constant
            L_alpha = log(alpha) * (entropy - target_entropy), with the entropy held constant

        Alpha therefore falls while the entropy is above its target, and rises while it is below.
        """
        action, log_prob = self.policy.sample(batch.features, batch.noise[:, 1])
        value = tf.reduce_mean(tf.minimum(*self.critics(batch.features, action)))
        entropy = -tf.reduce_mean(log_prob)
        temperature = tf.stop_gradient(tf.exp(self._log_temperature))
        alpha_loss = self._log_temperature * tf.stop_gradient(entropy - self._target_entropy)
        # L_alpha adds its gradient but not its value, so the logged loss is L_actor alone.
        loss = -(value + temperature * entropy) + alpha_loss - tf.stop_gradient(alpha_loss)
        return loss, {"entropy": entropy, "temperature": temperature}
