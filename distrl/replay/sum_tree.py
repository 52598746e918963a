"""Draws slots in proportion to their weights, in time logarithmic in their number."""

import numpy as np

_FAN_OUT = 16


class SumTree:
    """A tree over `size` weighted slots, in which each node is the sum of its children.

    A node is recomputed from its children whenever one of them changes. Rounding errors therefore
    never build up, and the same weights give the same draws whatever the order of earlier changes.
    """

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # From the leaves up, each [nodes, _FAN_OUT].
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))

    def weights(self, slots: np.ndarray) -> np.ndarray:
        """Returns the sampling weight of each slot index in `slots`."""
        return self._levels[0].ravel()[slots]

    def set(self, slots: np.ndarray, weights: np.ndarray) -> None:
        """Gives each of the distinct indices `slots` its sampling weight, finite and at least 0."""
        for level in self._levels:
            level.ravel()[slots] = weights
            slots = np.unique(slots // _FAN_OUT)
            weights = level[slots].sum(axis=1)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Returns `count` slot indices, drawn independently in proportion to their weights.

        A slot of weight 0 is never drawn.
        """
        slots = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            ends = level[slots].cumsum(axis=1)
            # The point lies in (0, total], so rounding cannot select a child of weight 0.
            point = (1 - rng.random((count, 1))) * ends[:, -1:]
            slots = slots * _FAN_OUT + (ends < point).sum(axis=1)
        return slots
