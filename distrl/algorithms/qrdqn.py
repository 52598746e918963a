"""Quantile-regression DQN (Dabney et al., 2018): learns quantiles of the return.

It departs from the paper in the ways listed in `dqn`.
"""

import tensorflow as tf

from distrl.algorithms.dqn import DQN
from distrl.algorithms.q_learning import Transitions
from distrl.algorithms.settings.dqn import QRDQNConfig
from distrl.ops.value_losses import quantile_loss


class QRDQN(DQN):
    """DQN whose K atoms q[i] are the return's quantiles at the levels tau[i] = (i + 0.5) / K."""

    settings: QRDQNConfig

    @property
    def num_atoms(self) -> int:
        return self.settings.num_atoms

    def errors(self, atoms: tf.Tensor, next_atoms: tf.Tensor, batch: Transitions) -> tf.Tensor:
        """Returns each transition's quantile Huber loss [N], threshold 1 (Dabney et al., 2018).

        u[i, j] = R + d * q_target[j](s', a*) - q[i](s, a)
        loss = sum_i mean_j |tau[i] - (1 if u[i, j] < 0 else 0)| * huber(u[i, j])

        `Transitions` defines s, a, R, d and s', and `DQN.loss` defines the next action a*.
        """
        return quantile_loss(atoms, batch.reward[:, None] + batch.discount[:, None] * next_atoms)
