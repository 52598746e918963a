"""Twin delayed DDPG (Fujimoto et al., 2018). It departs from the paper as `q_learning` says."""

import tensorflow as tf

from distrl.algorithms.ddpg import DDPG
from distrl.algorithms.q_learning import Transitions
from distrl.algorithms.settings.ddpg import TD3Config


class TD3(DDPG):
    """Two critics, a noisy next action, and an actor that waits `actor_update_period` steps."""

    settings: TD3Config
    num_critics = 2

    def next_action(self, batch: Transitions) -> tf.Tensor:
        limit = self.settings.target_policy_noise_clip
        noise = tf.clip_by_value(
            batch.noise[:, 0] * self.settings.target_policy_noise, -limit, limit
        )
        return tf.clip_by_value(super().next_action(batch) + noise, -1.0, 1.0)
