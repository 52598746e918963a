"""A Reverb table of past sequences, served inside the learner's own process.

There a sample is handed over in memory, at a tenth of the cost of one that crosses gRPC, and the
table outlives any outage of the replay role.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import reverb
import tensorflow as tf

from distrl.core.errors import DistrlError
from distrl.core.inline import host
from distrl.core.tensors import to_array
from distrl.replay import ports, server

NAME = "replay_table"
_TIMEOUT_SECS = 60
# Reverb's worker exits on a negative priority, and its sums break on an infinite one.
_PRIORITY_RANGE = (1e-6, 1e12)


class Sample(NamedTuple):
    rows: np.ndarray  # [N, bytes]
    numbers: np.ndarray  # [N], as given to `add`.
    keys: np.ndarray  # [N], Reverb's.
    probabilities: np.ndarray  # [N], with which each was drawn.


class Table:
    """Items are rows of bytes. When it is full, the oldest make way."""

    def __init__(self, address: str, row_bytes: int, sample_size: int) -> None:
        self._address, self._row_bytes, self._sample_size = address, row_bytes, sample_size
        self._client = reverb.Client(address)
        self._writer = self._client.trajectory_writer(num_keep_alive_refs=1, validate_items=False)
        self._samples: Any = None

    def add(self, rows: np.ndarray, first_number: int, priorities: np.ndarray) -> None:
        numbers = np.arange(first_number, first_number + len(rows), dtype=np.int64)
        # One column, since Reverb's work is by the column.
        items = np.concatenate([numbers[:, None].view(np.uint8), rows], axis=1)
        for item, priority in zip(items, safe(priorities).tolist(), strict=True):
            self._writer.append([item])
            self._writer.create_item(NAME, priority, [self._writer.history[0][-1]])
        try:
            self._writer.end_episode(timeout_ms=1000 * _TIMEOUT_SECS)
        except reverb.errors.DeadlineExceededError:
            raise DistrlError(f"The replay table took no data for {_TIMEOUT_SECS} s.") from None

    def sample(self) -> Sample:
        """Reverb draws the next sample while this one is in use."""
        self._samples = self._samples or self._iterator()
        try:
            keys, probabilities, items = map(to_array, next(self._samples))
        except StopIteration:
            raise DistrlError(f"The replay table gave no data for {_TIMEOUT_SECS} s.") from None
        return Sample(items[:, 8:], items[:, :8].copy().view(np.int64)[:, 0], keys, probabilities)

    def update(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        updates = dict(zip(keys.tolist(), safe(priorities).tolist(), strict=True))
        self._client.mutate_priorities(NAME, updates)

    def _iterator(self) -> Iterator[Any]:
        with tf.device(host()):
            dataset = reverb.TrajectoryDataset(
                self._address,
                NAME,
                dtypes=(tf.uint8,),
                shapes=(tf.TensorShape([8 + self._row_bytes]),),
                max_in_flight_samples_per_worker=self._sample_size,
                rate_limiter_timeout_ms=1000 * _TIMEOUT_SECS,
            )
            batches = dataset.batch(self._sample_size, drop_remainder=True)
            wanted = batches.map(lambda each: (each.info.key, each.info.probability, each.data[0]))
            options = tf.data.Options()
            options.autotune.enabled = False
            return iter(wanted.prefetch(1).with_options(options))


@contextlib.contextmanager
def serve(capacity: int, priority_exponent: float) -> Iterator[str]:
    """Yields its address, which is closed to other hosts. An exponent of 0 samples uniformly."""
    selectors = reverb.selectors
    sampler = selectors.Prioritized(priority_exponent) if priority_exponent else selectors.Uniform()
    table = reverb.Table(NAME, sampler, selectors.Fifo(), capacity, reverb.rate_limiters.MinSize(1))
    with server.listening([table], ports.pick_free(), open_to_all=False) as address:
        yield address


def safe(priorities: np.ndarray) -> np.ndarray:
    return np.clip(np.nan_to_num(priorities), *_PRIORITY_RANGE)
