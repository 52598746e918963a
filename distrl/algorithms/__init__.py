"""Algorithms, one file each."""

from distrl.algorithms.ppo import PPO
from distrl.core.algorithm import Algorithm
from distrl.core.config import Config
from distrl.core.spaces import Spaces


def build(config: Config, spaces: Spaces) -> Algorithm:
    """The algorithm that `config` describes, untrained."""
    return PPO(config, spaces)
