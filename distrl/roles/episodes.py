"""Keeps a group of environments running, episode after episode."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distrl.core.environment import Arrays, Step, Task
from distrl.core.errors import FatalError


class Episode(NamedTuple):
    env: int
    last_step: int  # Counted from the last `take_finished`.
    total_reward: float
    length: int


class Episodes:
    """Resets each environment as its episode ends, keeps score, and lets no NaN through."""

    def __init__(self, task: Task, count: int, tick: Callable[[], None]) -> None:
        self._name, self._tick = task.name, tick
        self._envs = task.make(count, tick)
        self._dtype = task.spaces.observation.dtype
        self.observation = np.zeros((count, *task.spaces.observation.shape), self._dtype)
        self.returns = np.zeros(count)
        self.lengths = np.zeros(count, np.int64)
        self.just_ended = np.empty(0, int)  # The environments that the last step reset.
        self._finished: list[Episode] = []
        self._steps = 0

    def start(self, rng: np.random.Generator) -> None:
        self._reset(np.arange(len(self.returns)), rng, reseed=True)

    def step(self, action: np.ndarray, rng: np.random.Generator) -> Step:
        """Returns what followed `action`. `self.observation` is then what to act on next."""
        step = self._envs.step(action)
        self._tick()
        self.observation = self._finite(step.observation.astype(self._dtype), "observation", "step")
        self.returns += self._finite(step.reward, "reward", "step")
        self.lengths += 1
        self.just_ended = (step.terminated | step.truncated).nonzero()[0]
        self.end(self.just_ended, rng)
        self._steps += 1
        return step

    def end(self, ids: np.ndarray, rng: np.random.Generator) -> None:
        if len(ids):
            for i in ids.tolist():
                score = (float(self.returns[i]), int(self.lengths[i]))
                self._finished.append(Episode(i, self._steps, *score))
            self._reset(ids, rng)

    def take_finished(self) -> list[Episode]:
        finished, self._finished, self._steps = self._finished, [], 0
        return finished

    def save(self) -> Arrays:
        """Empty if the environments cannot be saved."""
        state = self._envs.save()
        own = {"observation": self.observation, "returns": self.returns, "lengths": self.lengths}
        return state and state | {name: array.copy() for name, array in own.items()}

    def restore(self, state: Arrays) -> None:
        self._envs.restore(state)
        self.observation = state["observation"].copy()
        self.returns[:], self.lengths[:] = state["returns"], state["lengths"]

    def close(self) -> None:
        self._envs.close()

    def _reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> None:
        self.returns[ids] = self.lengths[ids] = 0
        self.observation[ids] = self._envs.reset(ids, rng, reseed)
        self._finite(self.observation, "observation", "reset")

    def _finite(self, values: np.ndarray, what: str, call: str) -> np.ndarray:
        if np.count_nonzero(np.isfinite(values)) == values.size:  # Twice as quick as `all`.
            return values
        env, *index = np.argwhere(~np.isfinite(values))[0].tolist()
        raise FatalError(
            f"{self._name} returned a NaN or infinite {what} from {call}(): "
            f"{what}{index or ''} is {values[(env, *index)]} after {self.lengths[env]} steps of "
            "an episode."
        )
