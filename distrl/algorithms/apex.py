"""Ape-X (Horgan et al., 2018): prioritized replay, with shards that each explore differently.

The losses are those of `dqn` and `ddpg`. It departs from the paper in these ways, besides those
listed there:
- A priority belongs to a stored sequence, and is the mean of its absolute TD errors.
- A new sequence gets the highest priority in the buffer.
- DDPG's action noise varies by shard, as DQN's epsilon does.
"""

from distrl.algorithms.ddpg import DDPG
from distrl.algorithms.dqn import DQN
from distrl.config.config import Config
from distrl.core.policy import Exploration
from distrl.core.spaces import Spaces


def _exploration_level(shard: int, num_shards: int) -> float:
    """Returns a shard's epsilon or noise, from 0.4 for the first shard to 0.4^8 for the last."""
    return 0.4 ** (1 + 7 * shard / max(num_shards - 1, 1))


class ApexDQN(DQN):
    """DQN in which each shard has a constant epsilon of its own, in place of a schedule."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        del self.schedules["epsilon"]

    def exploration(self, env_steps: int, shard: int) -> Exploration:
        return Exploration(random=_exploration_level(shard, self.config.num_shards))


class ApexDDPG(DDPG):
    """DDPG in which each shard has a constant noise level of its own, in place of a schedule."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        del self.schedules["action_noise"]

    def action_noise(self, env_steps: int, shard: int) -> float:
        return _exploration_level(shard, self.config.num_shards)
