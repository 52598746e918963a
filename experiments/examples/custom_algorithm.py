"""An algorithm of your own: Expected SARSA with a soft policy. See docs/own_algorithms.md."""

import tensorflow as tf

from distrl.algorithms.dqn import DQN
from distrl.ops.value_losses import huber


class SoftSarsa(DQN):
    def __init__(self, config, spaces, temperature=0.1):
        super().__init__(config, spaces)
        self._temperature = temperature

    def loss(self, batch, scheduled):
        following = self.values(self.target.network(batch.next_features))
        expected = tf.reduce_sum(tf.nn.softmax(following / self._temperature) * following, axis=1)
        values = self.values(self.network(batch.features))
        taken = tf.gather(values, tf.cast(batch.action[:, 0], tf.int32), batch_dims=1)
        error = taken - (batch.reward + batch.discount * expected)
        return tf.reduce_mean(batch.weight * huber(error)), {"q_value": tf.reduce_mean(taken)}
