"""The buffer of on-policy algorithms, which train on each round once."""

from collections.abc import Iterator

from distrl.core.buffer import Buffer
from distrl.core.sequence_batch import SequenceBatch
from distrl.core.source import Collected


class OnPolicyBuffer(Buffer):
    """Hands each round on unchanged, as one batch."""

    def add(self, data: Collected, iteration: int) -> None:
        self._latest = data.sequences

    def batches(self, iteration: int) -> Iterator[SequenceBatch]:
        yield self._latest
