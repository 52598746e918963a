"""Randomness keyed by what it is for, so that no result depends on who computes it or when."""

import enum

import numpy as np


class Purpose(enum.IntEnum):
    WEIGHTS = 0
    ROLLOUT = 1  # Keyed by shard and round.
    UPDATE = 2  # Keyed by how many came before.
    EVALUATION = 3
    REPLAY = 4  # Keyed by round.


def generator(seed: int, purpose: Purpose, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *key)))
