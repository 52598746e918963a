"""Munchausen DQN (Vieillard, Pietquin and Geist, 2020): an algorithm with flags of its own.

distrl train --root_dir=runs/munchausen --env_name=CartPole-v1 --total_env_steps=1e5 \\
  --algorithm=experiments.examples.munchausen:SPEC --munchausen_scale=0.8
"""

import dataclasses

import tensorflow as tf

from distrl.algorithms.dqn import DQN
from distrl.algorithms.settings.dqn import DQN_SPEC, DQNConfig
from distrl.config.settings import setting


@dataclasses.dataclass(frozen=True)
class MunchausenConfig(DQNConfig):
    munchausen_scale: float = setting(
        0.9, "Weight alpha of the log-probability that is added to rewards.", at_least=0, at_most=1
    )
    entropy_temperature: float = setting(
        0.03, "Temperature tau of the softmax policy over action values.", above=0
    )


class Munchausen(DQN):
    """Soft Q-learning, with the log-probability of the action taken added to the reward.

    With pi = softmax(Q_target / tau), the target for Q(s, a) is
    r + alpha * clip(tau * log pi(a | s), -1, 0) + gamma * tau * logsumexp(Q_target(s') / tau).
    """

    def loss(self, batch, scheduled):
        alpha, tau = self.settings.munchausen_scale, self.settings.entropy_temperature
        action = tf.cast(batch.action[:, 0], tf.int32)
        now = self.values(self.target.network(batch.features))
        following = self.values(self.target.network(batch.next_features))

        log_policy = tf.gather(tf.nn.log_softmax(now / tau), action, batch_dims=1)
        bonus = alpha * tf.clip_by_value(tau * log_policy, -1.0, 0.0)
        soft_value = tau * tf.reduce_logsumexp(following / tau, axis=1)
        target = tf.stop_gradient(batch.reward + bonus + batch.discount * soft_value)

        taken = tf.gather(self.values(self.network(batch.features)), action, batch_dims=1)
        loss = tf.reduce_mean(batch.weight * tf.square(taken - target))
        return loss, {"munchausen_bonus": tf.reduce_mean(bonus)}


SPEC = DQN_SPEC.derive("munchausen", Munchausen, MunchausenConfig, without=("double_q",), n_step=1)
