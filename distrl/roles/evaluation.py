"""Plays whole episodes to score a policy."""

from collections.abc import Callable

import numpy as np

from distrl.roles.episodes import Episode, Episodes

MAX_PARALLEL_ENVS = 16
MAX_EPISODE_STEPS = 100_000  # An episode that never ends is scored as far as this.


def play(
    episodes: Episodes, count: int, advance: Callable[[], object], rng: np.random.Generator
) -> list[Episode]:
    """Calls `advance`, which steps `episodes`, until `count` episodes are done.

    Each environment has a fixed share. Taking the first to finish would favour short episodes.
    """
    owed = np.bincount(np.arange(count) % len(episodes.returns), minlength=len(episodes.returns))
    played = []
    episodes.start(rng)
    while owed.any():
        advance()
        episodes.end((episodes.lengths >= MAX_EPISODE_STEPS).nonzero()[0], rng)
        for episode in episodes.take_finished():
            if owed[episode.env]:
                owed[episode.env] -= 1
                played.append(episode)
    return played
