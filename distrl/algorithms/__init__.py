"""Algorithms, one file each."""

import dataclasses

from distrl.algorithms.ppo import PPO
from distrl.core.algorithm import Algorithm
from distrl.core.config import Config
from distrl.core.environment import Task


def build(config: Config, task: Task) -> Algorithm:
    """The algorithm that `config` describes, untrained."""
    model = dataclasses.replace(config.model, frame_stack=task.frame_stack)
    return PPO(dataclasses.replace(config, model=model), task.spaces)
