"""Categorical DQN (Bellemare et al., 2017): a probability for each of some fixed returns.

It departs from the paper as `dqn` does, and in its range of returns, as rewards are not clipped.
"""

import numpy as np
import tensorflow as tf

from distrl.algorithms.dqn import DQN
from distrl.algorithms.q_learning import Transitions
from distrl.algorithms.settings.dqn import C51Config
from distrl.ops.value_losses import projected


class C51(DQN):
    settings: C51Config

    @property
    def num_atoms(self) -> int:
        return self.settings.num_atoms

    def values(self, atoms: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(atoms) * self._support(), axis=-1)

    def errors(self, atoms: tf.Tensor, next_atoms: tf.Tensor, batch: Transitions) -> tf.Tensor:
        returns = batch.reward[:, None] + batch.discount[:, None] * self._support()
        target = projected(returns, tf.nn.softmax(next_atoms), self._support())
        return -tf.reduce_sum(target * tf.nn.log_softmax(atoms), axis=1)

    def _support(self) -> tf.Tensor:
        return tf.constant(np.linspace(*self.settings.q_range, self.num_atoms), tf.float32)
