"""Derives random generators from the run's seed, a purpose and a key.

No result then depends on which process computes it, or when.
"""

import enum

import numpy as np


class Purpose(enum.IntEnum):
    """What a generator is for. Each purpose has independent random streams."""

    WEIGHTS = 0
    ROLLOUT = 1  # Keyed by shard and round.
    UPDATE = 2  # Keyed by the number of earlier updates.
    EVALUATION = 3
    REPLAY = 4  # Keyed by round.


def generator(seed: int, purpose: Purpose, *key: int) -> np.random.Generator:
    """Returns a new generator whose stream depends only on the arguments."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *key)))
