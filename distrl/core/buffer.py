"""The interface of a buffer, which makes the rounds of a source into batches to train on."""

import abc
from collections.abc import Iterable, Iterator

import numpy as np

from distrl.core.algorithm import Algorithm
from distrl.core.environment import Arrays, Task
from distrl.core.sequence_batch import SequenceBatch
from distrl.core.source import Collected
from distrl.core.train_state import TrainState

# A row is one environment's sequence as bytes: see `core.row_layout`. Each pair holds the number of
# a row, counted from the start of the run, and N consecutive rows [N, bytes] that begin with it.
type StoredRows = Iterable[tuple[int, np.ndarray]]


class Buffer(abc.ABC):
    """In each iteration the learner calls `add` once, and then trains on each of `batches`."""

    def __init__(self, algorithm: Algorithm, task: Task) -> None:
        """`algorithm` has the settings. `task` has the spaces, and can make environments."""
        self.config, self.round_example = algorithm.config, algorithm.empty_round(task.spaces)
        self.example = self.round_example  # Zeros with the shapes and types of a batch.

    @abc.abstractmethod
    def add(self, data: Collected, iteration: int) -> None:
        """Adds `data`, the round of iteration number `iteration`, which counts from 0."""

    @abc.abstractmethod
    def batches(self, iteration: int) -> Iterator[SequenceBatch]:
        """Yields a batch like `example` for each update of this iteration. There may be none."""

    def update_priorities(self, metrics: Arrays) -> None:  # noqa: B027 - Optional.
        """Receives the metrics, such as `priorities` [B], of the update on the latest batch."""

    def take_new_rows(self) -> np.ndarray | None:
        """Returns the rows [N, bytes] that were added since the last call, to be kept on disk.

        On a resume, `restore` receives the newest of these rows, up to --replay_capacity env steps.
        """
        return None

    def metrics(self) -> dict[str, float]:
        """Returns scalars to log with this iteration."""
        return {}

    def save(self) -> Arrays:
        """Returns named arrays to checkpoint, apart from the rows. Never modify them afterwards."""
        return {}

    def restore(self, state: TrainState, rows: StoredRows) -> TrainState:
        """Restores the buffer from `rows` and `state.buffer`, which is empty in a new run.

        `state.buffer` is what `save` returned. Returns `state`, with a reason added to
        `unrepeatable` if the run cannot continue exactly as it would have.
        """
        return state
