"""Plays whole episodes to score a policy."""

import copy
import time
from collections.abc import Callable

import numpy as np

from distrl.acting.env_runner import EnvRunner, EpisodeStats
from distrl.config.config import Config
from distrl.core.environment import Task

MAX_PARALLEL_ENVS = 16
MAX_EPISODE_STEPS = 100_000  # An evaluation episode with no time limit is cut at this length.
_FIRST_LIMIT, _LIMIT_GROWTH, _AFFORDABLE_SECS = 1_000, 10, 40.0
_MOST_STEPS_AT_ONCE = 50  # An upper bound on the steps in one call of `play`'s `advance`.
ADVICE_ON_ENDLESS = "If its episodes do not end by themselves, set --max_episode_steps."


def indices_of(config: Config) -> range:
    """Returns the indices of the evaluation environments, which follow the training ones."""
    return range(config.num_envs, config.num_envs + min(config.eval_episodes, MAX_PARALLEL_ENVS))


def with_time_limit(task: Task) -> Task:
    """Returns `task` with a time limit, so that every evaluation episode ends.

    A task that has a limit loses its soft horizon, so that whole episodes are scored. Any other
    task keeps its soft horizon and gets the limit `MAX_EPISODE_STEPS`. A soft horizon ends an
    episode for scoring without resetting the environment.
    """
    if task.max_episode_steps:
        return copy.replace(task, soft_horizon=None)
    return copy.replace(task, max_episode_steps=MAX_EPISODE_STEPS)


class GrowingLimit:
    """Chooses the step limit for evaluating a task that has no time limit or soft horizon.

    The limit starts at 1,000 steps, or at ten times the longest training episode if that is more.
    When an episode nears the limit, it grows tenfold, up to `MAX_EPISODE_STEPS`, provided that the
    simulator is fast enough.
    """

    def __init__(self, task: Task) -> None:
        """Takes the original `task`, not the one that `with_time_limit` returns."""
        self._applies = not (task.max_episode_steps or task.soft_horizon)
        self._limit, self._is_final = _FIRST_LIMIT, False

    def begin(self, runner: EnvRunner, longest_in_training: int) -> None:
        """Starts an evaluation. The previous limit carries over, so that scores are comparable.

        `longest_in_training` is the length in steps of the longest recent training episode.
        """
        self._runner, self._started = runner, time.monotonic()
        self._limit = min(max(self._limit, _LIMIT_GROWTH * longest_in_training), MAX_EPISODE_STEPS)

    def update(self) -> None:
        """Raises the episode step limit if an episode nears it, and sets it on the runner.

        Call this before each `advance` of `play`.
        """
        if not self._applies:
            return
        if not self._is_final and self._runner.oldest_age + _MOST_STEPS_AT_ONCE >= self._limit:
            self._is_final = _LIMIT_GROWTH * (time.monotonic() - self._started) > _AFFORDABLE_SECS
            if not self._is_final:
                self._limit = min(_LIMIT_GROWTH * self._limit, MAX_EPISODE_STEPS)
        self._runner.max_steps = self._limit

    def count_cut(self, played: EpisodeStats) -> int:
        """Returns how many of the `played` episodes ran into the limit."""
        return sum(self._applies and each.length >= self._limit for each in played.episodes)


def play(
    runner: EnvRunner, count: int, advance: Callable[[], object], rng: np.random.Generator
) -> EpisodeStats:
    """Resets `runner` from `rng`, then calls `advance` to step it until `count` episodes end.

    Returns those episodes, and `info` values that are NaN after an environment's last counted
    episode. Each environment plays a fixed share of the episodes, because taking the first to
    finish would favour short ones.
    """
    remaining = np.bincount(np.arange(count) % runner.count, minlength=runner.count)
    last_counted = np.full(runner.count, -1)
    steps, played, all_stats = 0, [], []
    runner.start(rng)
    while remaining.any():
        advance()
        stats = runner.take_stats()
        for episode in stats.episodes:
            if remaining[episode.env]:
                remaining[episode.env] -= 1
                last_counted[episode.env] = steps + episode.last_step
                played.append(episode._replace(last_step=steps + episode.last_step))
        all_stats.append((steps, stats.info))
        steps += stats.steps

    names = {name for _, info in all_stats for name in info}
    joined = {name: np.full((steps, runner.count), np.nan) for name in names}
    for first, info in all_stats:
        for name, values in info.items():
            joined[name][first : first + len(values)] = values
    for values in joined.values():
        values[np.arange(steps)[:, None] > last_counted] = np.nan
    return EpisodeStats(steps, played, joined)
