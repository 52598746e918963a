"""Plays whole episodes to score a policy."""

import copy
import time
from collections.abc import Callable

import numpy as np

from distrl.acting.env_runner import EnvRunner, EpisodeStats
from distrl.config.config import Config
from distrl.core.environment import Task

MAX_PARALLEL_ENVS = 16
MAX_EPISODE_STEPS = 100_000  # An episode with no limit of its own is scored as far as this.
_FIRST_LIMIT, _LIMIT_GROWTH, _AFFORDABLE_SECS = 1_000, 10, 40.0
_MOST_STEPS_AT_ONCE = 50  # That one call of `advance` takes.
ADVICE_ON_ENDLESS = "If its episodes do not end by themselves, set --max_episode_steps."


def indices_of(config: Config) -> range:
    """Of the environments that evaluation steps together. They follow those of training."""
    return range(config.num_envs, config.num_envs + min(config.eval_episodes, MAX_PARALLEL_ENVS))


def with_an_end(task: Task) -> Task:
    """Episodes are scored whole. A soft horizon cuts only those that have no time limit."""
    if task.max_episode_steps:
        return copy.replace(task, soft_horizon=None)
    return copy.replace(task, max_episode_steps=MAX_EPISODE_STEPS)


class Patience:
    """Sets how far episodes with no time limit are scored.

    That is 1,000 steps, or ten times the longest episode of training. The limit grows tenfold, up
    to `MAX_EPISODE_STEPS`, for as long as the simulator is quick enough.
    """

    def __init__(self, task: Task) -> None:
        """`task` is as it was before `with_an_end`."""
        self._applies = not (task.max_episode_steps or task.soft_horizon)
        self._limit, self._is_final = _FIRST_LIMIT, False

    def begin(self, episodes: EnvRunner, longest_in_training: int) -> None:
        """Starts an evaluation. It has the limit of the last, so that their scores compare."""
        self._episodes, self._started = episodes, time.monotonic()
        self._limit = min(max(self._limit, _LIMIT_GROWTH * longest_in_training), MAX_EPISODE_STEPS)

    def update(self) -> None:
        """Call before each `advance`."""
        if not self._applies:
            return
        if not self._is_final and self._episodes.oldest_age + _MOST_STEPS_AT_ONCE >= self._limit:
            self._is_final = _LIMIT_GROWTH * (time.monotonic() - self._started) > _AFFORDABLE_SECS
            if not self._is_final:
                self._limit = min(_LIMIT_GROWTH * self._limit, MAX_EPISODE_STEPS)
        self._episodes.max_steps = self._limit

    def count_cut(self, played: EpisodeStats) -> int:
        return sum(self._applies and each.length >= self._limit for each in played.episodes)


def play(
    episodes: EnvRunner, count: int, advance: Callable[[], object], rng: np.random.Generator
) -> EpisodeStats:
    """Calls `advance`, which steps `episodes`, until `count` episodes are done.

    Each environment has a fixed share. Taking the first to finish would favour short episodes.
    """
    owed = np.bincount(np.arange(count) % episodes.count, minlength=episodes.count)
    last_counted = np.full(episodes.count, -1)
    steps, played, all_stats = 0, [], []
    episodes.start(rng)
    while owed.any():
        advance()
        stats = episodes.take_stats()
        for episode in stats.episodes:
            if owed[episode.env]:
                owed[episode.env] -= 1
                last_counted[episode.env] = steps + episode.last_step
                played.append(episode._replace(last_step=steps + episode.last_step))
        all_stats.append((steps, stats.info))
        steps += stats.steps

    names = {name for _, info in all_stats for name in info}
    joined = {name: np.full((steps, episodes.count), np.nan) for name in names}
    for first, info in all_stats:
        for name, values in info.items():
            joined[name][first : first + len(values)] = values
    for values in joined.values():
        values[np.arange(steps)[:, None] > last_counted] = np.nan
    return EpisodeStats(steps, played, joined)
