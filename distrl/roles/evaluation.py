"""Plays whole episodes to score a policy."""

import copy
from collections.abc import Callable

import numpy as np

from distrl.core.environment import Task
from distrl.roles.episodes import Episodes, Tally

MAX_PARALLEL_ENVS = 16
MAX_EPISODE_STEPS = 100_000  # An episode with no limit of its own is scored as far as this.


def with_an_end(task: Task) -> Task:
    """Episodes are scored whole. A soft horizon cuts only those that have no time limit."""
    if task.max_episode_steps:
        return copy.replace(task, soft_horizon=None)
    return copy.replace(task, max_episode_steps=MAX_EPISODE_STEPS)


def play(
    episodes: Episodes, count: int, advance: Callable[[], object], rng: np.random.Generator
) -> Tally:
    """Calls `advance`, which steps `episodes`, until `count` episodes are done.

    Each environment has a fixed share. Taking the first to finish would favour short episodes.
    """
    owed = np.bincount(np.arange(count) % episodes.count, minlength=episodes.count)
    last_counted = np.full(episodes.count, -1)
    steps, played, tallies = 0, [], []
    episodes.start(rng)
    while owed.any():
        advance()
        tally = episodes.take_tally()
        for episode in tally.episodes:
            if owed[episode.env]:
                owed[episode.env] -= 1
                last_counted[episode.env] = steps + episode.last_step
                played.append(episode._replace(last_step=steps + episode.last_step))
        tallies.append((steps, tally.info))
        steps += tally.steps

    names = {name for _, info in tallies for name in info}
    joined = {name: np.full((steps, episodes.count), np.nan) for name in names}
    for first, info in tallies:
        for name, values in info.items():
            joined[name][first : first + len(values)] = values
    for values in joined.values():
        values[np.arange(steps)[:, None] > last_counted] = np.nan
    return Tally(steps, played, joined)
