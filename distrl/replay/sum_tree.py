"""Draws slots in proportion to their weights, in time logarithmic in their number."""

import numpy as np

_FAN_OUT = 16


class SumTree:
    """Each node is the sum of its children, computed anew whenever one of them changes.

    So rounding never builds up, and the same weights give the same draws however they were reached.
    """

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # From the leaves up, each [nodes, _FAN_OUT].
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))

    def weights(self, slots: np.ndarray) -> np.ndarray:
        return self._levels[0].ravel()[slots]

    def set(self, slots: np.ndarray, weights: np.ndarray) -> None:
        """`slots` [N] are distinct, and `weights` [N] are finite and not negative."""
        for level in self._levels:
            level.ravel()[slots] = weights
            slots = np.unique(slots // _FAN_OUT)
            weights = level[slots].sum(axis=1)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Independent draws, [count]. A slot of weight 0 is never drawn."""
        slots = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            ends = level[slots].cumsum(axis=1)
            # Above 0 and at most the total, so rounding cannot land on a child of weight 0.
            point = (1 - rng.random((count, 1))) * ends[:, -1:]
            slots = slots * _FAN_OUT + (ends < point).sum(axis=1)
        return slots
