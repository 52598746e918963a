"""Categorical DQN (Bellemare et al., 2017): learns a distribution over a fixed grid of returns.

It departs from the paper in the ways listed in `dqn`. The grid also has a different range, because
rewards are not clipped.
"""

import numpy as np
import tensorflow as tf

from distrl.algorithms.dqn import DQN
from distrl.algorithms.q_learning import Transitions
from distrl.algorithms.settings.dqn import C51Config
from distrl.ops.value_losses import project_onto_support


class C51(DQN):
    """DQN whose atoms are the logits of probabilities p[k] for K evenly spaced returns z[k]."""

    settings: C51Config

    @property
    def num_atoms(self) -> int:
        return self.settings.num_atoms

    def values(self, atoms: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(atoms) * self._support(), axis=-1)

    def errors(self, atoms: tf.Tensor, next_atoms: tf.Tensor, batch: Transitions) -> tf.Tensor:
        """Returns each transition's cross-entropy loss [N] (Bellemare et al., 2017).

            -sum_k m[k] * log p[k](s, a)

        The target m is the distribution with probabilities p_target[k](s', a*) at the returns
        R + d * z[k], projected onto z. `Transitions` defines s, a, R, d and s', and `DQN.loss`
        defines the next action a*.
        """
        returns = batch.reward[:, None] + batch.discount[:, None] * self._support()
        target = project_onto_support(returns, tf.nn.softmax(next_atoms), self._support())
        return -tf.reduce_sum(target * tf.nn.log_softmax(atoms), axis=1)

    def _support(self) -> tf.Tensor:
        """Returns the grid of returns z, [K]."""
        return tf.constant(np.linspace(*self.settings.q_range, self.num_atoms), tf.float32)
