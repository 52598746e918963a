"""The replay buffer of off-policy algorithms: rows of bytes in the learner's own memory."""

from typing import NamedTuple

import cramjam
import numpy as np

from distrl.replay.sum_tree import SumTree

# Priorities are clipped to this range, so that every row can be drawn and sums stay finite.
_PRIORITY_RANGE = (1e-6, 1e12)


class Sample(NamedTuple):
    """N rows, each one sequence packed as bytes, that were drawn from a `RowStore`."""

    rows: np.ndarray  # [N, bytes]
    numbers: np.ndarray  # [N]. The row numbers that `add` assigned.
    chances: np.ndarray  # [N]. Each row's sampling probability, up to a common factor.


class RowStore:
    """Holds the newest `capacity` rows, which are numbered from the start of the run.

    A row's slot depends only on its number, so a store that is refilled after a restart gives the
    same samples as the one it replaces. Rows are compressed, since many of their bytes are zeros.
    """

    def __init__(self, capacity: int, row_bytes: int, priority_exponent: float) -> None:
        """Makes an empty store for `capacity` rows of `row_bytes` bytes each.

        Rows are drawn in proportion to priority ** `priority_exponent`, so 0 is uniform.
        """
        self._capacity, self._row_bytes, self._exponent = capacity, row_bytes, priority_exponent
        self._rows: dict[int, bytes] = {}  # By slot, which is the number modulo the capacity.
        self._tree = SumTree(capacity)
        self.priorities = np.zeros(capacity if priority_exponent else 0, np.float32)  # By slot.
        self.end = 0  # The newest row's number plus one.

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, first: int, rows: np.ndarray, priorities: np.ndarray | None = None) -> None:
        """Adds N `rows` [N, bytes], numbered from `first`, with their sampling `priorities` [N].

        By default, new rows get the highest priority in the store, or 1 if it is empty.
        """
        self.end, newest = first + len(rows), slice(-self._capacity, None)
        numbers = np.arange(first, self.end)
        for slot, row in zip(
            (numbers[newest] % self._capacity).tolist(), rows[newest], strict=True
        ):
            self._rows[slot] = bytes(cramjam.snappy.compress_raw(row))
        if priorities is None:
            priorities = np.full(len(rows), self.priorities.max(initial=0) or 1)
        self.prioritize(numbers[newest], priorities[newest])

    def prioritize(self, numbers: np.ndarray, priorities: np.ndarray) -> None:
        """Sets the `priorities` [N] of the rows with these `numbers` [N].

        If a number occurs twice, its first priority is used.
        """
        slots, firsts = np.unique(numbers % self._capacity, return_index=True)
        safe = np.clip(np.nan_to_num(priorities[firsts]), *_PRIORITY_RANGE).astype(np.float32)
        if self._exponent:
            self.priorities[slots] = safe
        self._tree.set(slots, safe.astype(float) ** self._exponent)

    def sample(self, rng: np.random.Generator, count: int) -> Sample:
        """Draws `count` rows by priority, with replacement."""
        slots, rows = self._tree.draw(rng, count), np.empty((count, self._row_bytes), np.uint8)
        for slot, row in zip(slots.tolist(), rows, strict=True):
            cramjam.snappy.decompress_raw_into(self._rows[slot], row)
        numbers = self.end - 1 - (self.end - 1 - slots) % self._capacity
        return Sample(rows, numbers, self._tree.weights(slots))
