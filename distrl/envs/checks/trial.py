"""Plays a few steps as a run starts, to sample observations and to test for determinism."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distrl.core.environment import Task
from distrl.core.spaces import Leaves, Readings
from distrl.envs.checks import readings, wrappers
from distrl.envs.checks.random_play import RandomPlay
from distrl.errors import FatalError

_MAX_STEPS, _MAX_SECS, _SAMPLED = 16, 0.5, 4


class Trial(NamedTuple):
    """The input scaling and the repeatability that a few random steps of a task showed."""

    readings: Readings
    unrepeatable: tuple[str, ...]  # Reasons why the same seed may train different weights.


def run(task: Task, seed: int, network: str | None, tick: Callable[[], None]) -> Trial:
    """Plays one environment twice with `seed`, to choose input scaling and test that it repeats.

    `network` is the value of `--network`, and `tick` tells a watchdog that the environment has not
    hung. Built-in simulators are not played. Raises `FatalError` if a wrapper normalizes
    observations.
    """
    if task.normalizing_wrapper:
        raise FatalError(wrappers.refusal_message(task.normalizing_wrapper, task.name))
    of_actions = readings.of_actions(task.spaces.action)
    if task.is_builtin:
        return Trial(of_actions, ())
    seen: list[Leaves] = []

    def observe(observation: Leaves) -> None:
        seen.append(tuple(map(np.copy, observation)))

    def play(steps: int, secs: float, resets: int) -> list[bytes]:
        seen.clear()
        with contextlib.closing(task.make(range(1), tick)) as envs:
            played, rng = (
                RandomPlay(task, envs, 1, seed, tick, observe),
                np.random.default_rng(seed),
            )
            digests = [played.step() for _ in range(steps) if played.secs < secs]
            for _ in range(resets):  # Some entries, such as a goal, vary only between episodes.
                observe(envs.reset(np.arange(1), rng))
                tick()
            return digests

    first, leaves = play(_MAX_STEPS, _MAX_SECS, 0), task.spaces.observation.leaves
    if any(leaf.low.dtype != np.float32 or len(leaf.shape) > 1 for leaf in leaves):
        # The readings depend on these samples, so their number must not depend on timing.
        second = play(_SAMPLED, np.inf, _SAMPLED)
    else:
        second = play(_MAX_STEPS, _MAX_SECS, 0)
    repeats = all(a == b for a, b in zip(first, second, strict=False))
    samples = tuple(map(np.concatenate, zip(*seen, strict=True)))
    reason = f"{task.name} gave different results for the same seed and actions."
    found = readings.of_observations(task.spaces, samples, network)
    return Trial(found | of_actions, () if repeats else (reason,))
