"""Quantile-regression DQN (Dabney et al., 2018). It departs from the paper as `dqn` does."""

import tensorflow as tf

from distrl.algorithms.dqn import DQN
from distrl.algorithms.q_learning import Transitions
from distrl.algorithms.settings.dqn import QRDQNConfig
from distrl.ops.value_losses import quantile_loss


class QRDQN(DQN):
    settings: QRDQNConfig

    @property
    def num_atoms(self) -> int:
        return self.settings.num_atoms

    def errors(self, atoms: tf.Tensor, next_atoms: tf.Tensor, batch: Transitions) -> tf.Tensor:
        return quantile_loss(atoms, batch.reward[:, None] + batch.discount[:, None] * next_atoms)
