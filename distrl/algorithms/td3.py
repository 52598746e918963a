"""Twin delayed DDPG (Fujimoto et al., 2018).

It departs from the paper in the ways listed in `q_learning`.
"""

import tensorflow as tf

from distrl.algorithms.ddpg import DDPG
from distrl.algorithms.q_learning import Transitions
from distrl.algorithms.settings.ddpg import TD3Config


class TD3(DDPG):
    """DDPG with two critics, noise on the target's action, and a delayed actor.

    The actor and all target networks are updated once for every `actor_update_period` critic steps.
    """

    settings: TD3Config
    num_critics = 2

    def next_action(self, batch: Transitions) -> tf.Tensor:
        """Returns the next action [N, A] with target policy smoothing (Fujimoto et al., 2018).

        noise = clip(target_policy_noise * Normal(0, 1), -c, c), c = target_policy_noise_clip
        a' = clip(mu_target(s') + noise, -1, 1)
        """
        limit = self.settings.target_policy_noise_clip
        noise = tf.clip_by_value(
            batch.noise[:, 0] * self.settings.target_policy_noise, -limit, limit
        )
        return tf.clip_by_value(super().next_action(batch) + noise, -1.0, 1.0)
