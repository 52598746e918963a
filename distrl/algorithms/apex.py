"""Ape-X (Horgan et al., 2018): prioritized replay, fed by actors that each explore differently.

Departures, besides those of `dqn` and `ddpg`: a priority belongs to a stored sequence, and is the
mean of its errors. A new sequence gets the highest priority in the table. DDPG's noise varies by
shard as DQN's epsilon does.
"""

from distrl.algorithms.ddpg import DDPG
from distrl.algorithms.dqn import DQN
from distrl.config.config import Config
from distrl.core.policy import Exploration
from distrl.core.spaces import Spaces


def amount(shard: int, num_shards: int) -> float:
    """From 0.4 for the first shard to 0.4 ** 8 for the last."""
    return 0.4 ** (1 + 7 * shard / max(num_shards - 1, 1))


class ApexDQN(DQN):
    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        del self.schedules["epsilon"]

    def exploration(self, env_steps: int, shard: int) -> Exploration:
        return Exploration(random=amount(shard, self.config.num_shards))


class ApexDDPG(DDPG):
    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        del self.schedules["action_noise"]

    def action_noise(self, env_steps: int, shard: int) -> float:
        return amount(shard, self.config.num_shards)
