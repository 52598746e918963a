"""Plays random legal actions, for the trial before a run and for `distrl check`."""

import copy
import hashlib
import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from distrl.core.environment import Environments, Step, Task
from distrl.core.spaces import Leaves, Spaces
from distrl.envs.checks import readings


class RandomPlay:
    """Steps `count` environments with random legal actions, and resets them as training does.

    `observe` is called with every batch of observations, and `on_step` with every `Step`. `secs` is
    the time spent in the environments, not counting their first reset.
    """

    def __init__(
        self,
        task: Task,
        envs: Environments,
        count: int,
        seed: int,
        tick: Callable[[], None],
        observe: Callable[[Leaves], None],
        on_step: Callable[[Step], None] = lambda _: None,
    ) -> None:
        self.envs, self.secs, self.episodes = envs, 0.0, 0
        self._spaces = task.spaces.with_readings(readings.of_actions(task.spaces.action))
        self._limit = task.max_episode_steps or np.inf
        self._tick, self._observe, self._on_step = tick, observe, on_step
        self._rng, self._age = np.random.default_rng(seed), np.zeros(count, int)
        self._observation = envs.reset(np.arange(count), self._rng, reseed=True)
        observe(self._observation)

    def fork(self) -> Self:
        """Returns a copy that continues from this point with its own random generator.

        Before stepping the copy, set its `envs` to environments restored to this point.
        """
        other = copy.copy(self)
        other._rng, other._age = copy.deepcopy((self._rng, self._age))
        return other

    def step(self) -> bytes:
        """Takes one step, and returns a hash of its observations, rewards, flags and resets."""
        spaces = self._spaces
        mask = None if spaces.mask is None else self._observation[spaces.mask]
        step = self._timed(self.envs.step, random_action(spaces, mask, len(self._age), self._rng))
        self._observation = step.observation
        self._observe(step.observation)
        self._on_step(step)
        digest = hashlib.sha256(b"".join(map(np.ndarray.tobytes, (*step[0], *step[1:4]))))
        self._age += 1
        if len(
            ids := np.flatnonzero(step.terminated | step.truncated | (self._age >= self._limit))
        ):
            firsts = self._timed(self.envs.reset, ids, self._rng)
            self._observe(firsts)
            for leaf, first in zip(self._observation, firsts, strict=True):
                leaf[ids] = first
                digest.update(first.tobytes())
            self._age[ids] = 0
            self.episodes += len(ids)
        return digest.digest()

    def _timed(self, call: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = call(*arguments)
        self.secs += time.perf_counter() - start
        self._tick()
        return result


def random_action(
    spaces: Spaces, mask: np.ndarray | None, count: int, rng: np.random.Generator
) -> Leaves:
    """Returns random legal actions for `count` environments, as arrays [count, ...].

    `mask` is nonzero for each environment's legal discrete options, or is None if all are legal.
    Continuous values are uniform between their bounds, or within 1 of zero if they are unbounded.
    """
    (centre, half_range), options = spaces.action.bounds.scale, spaces.action.options
    scores = 1 + rng.random((count, options.sum()))
    if mask is not None:
        scores *= mask.reshape(count, -1) != 0
    choices = [part.argmax(axis=1) for part in np.split(scores, options.cumsum(), axis=1)[:-1]]
    numbers = centre + half_range * rng.uniform(-1, 1, (count, len(centre)))
    return spaces.action.for_env(np.column_stack([numbers, *choices]).astype(np.float32))
