"""Ordinary gymnasium environments, stepped one after another."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from distrl.core.environment import Arrays, Step
from distrl.core.errors import FatalError
from distrl.core.spaces import Spaces


class StockEnvironments:
    """Their state cannot be saved, so they live and die with their process."""

    def __init__(self, envs: list[gymnasium.Env], spaces: Spaces, tick: Callable[[], None]) -> None:
        self._envs, self._space, self._tick = envs, spaces.observation, tick

    def reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> np.ndarray:
        observations = self._buffer(len(ids))
        for row, index in enumerate(ids):
            # Not for every episode: some simulators reload everything when given a seed.
            seed = int(rng.integers(2**31)) if reseed else None
            observation, _ = self._envs[index].reset(seed=seed)
            observations[row] = self._checked(observation)
            self._tick()
        return observations

    def step(self, action: np.ndarray) -> Step:
        count = len(self._envs)
        observations, rewards = self._buffer(count), np.empty(count)
        terminated, truncated = np.empty(count, bool), np.empty(count, bool)
        for i, env in enumerate(self._envs):
            observation, rewards[i], terminated[i], truncated[i], _ = env.step(action[i])
            observations[i] = self._checked(observation)  # A copy, in case it reuses its array.
            self._tick()
        return Step(observations, rewards, terminated, truncated)

    def save(self) -> Arrays:
        return {}

    def restore(self, state: Arrays) -> None:
        raise TypeError("Ordinary gymnasium environments have no state to restore.")

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _buffer(self, count: int) -> np.ndarray:
        return np.empty((count, *self._space.shape), self._space.dtype)

    def _checked(self, observation: Any) -> Any:
        # NumPy would broadcast some wrong shapes silently.
        if np.shape(observation) != self._space.shape:
            raise FatalError(
                f"The environment returned an observation of shape {np.shape(observation)}, but "
                f"its observation space has shape {self._space.shape}."
            )
        return observation
