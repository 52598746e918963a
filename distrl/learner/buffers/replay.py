"""The replay buffer of off-policy algorithms, with uniform or prioritized sampling."""

from collections.abc import Iterator

import numpy as np

from distrl.core.algorithm import Algorithm
from distrl.core.buffer import Buffer, StoredRows
from distrl.core.environment import Arrays, Task
from distrl.core.randomness import Purpose, generator
from distrl.core.sequence_batch import SequenceBatch
from distrl.core.source import Collected
from distrl.core.train_state import TrainState
from distrl.monitoring import console
from distrl.replay.row_store import RowStore


class ReplayBuffer(Buffer):
    """Stores each environment's sequence as a row, and samples a fixed amount per round.

    The samples, and their ratio to inserts, thus do not depend on the number or speed of actors.
    """

    def __init__(self, algorithm: Algorithm, task: Task) -> None:
        super().__init__(algorithm, task)
        example = self.round_example
        config, length = self.config, self.config.collect_sequence_length
        self._spec, self._capacity = config.data, config.buffer_capacity
        self._warmup_rows = min(self._spec.warmup_steps / length, self._capacity)
        row_bytes, self._batch_rows = example.to_rows().shape[1], config.update_size // length
        self._store = RowStore(self._capacity, row_bytes, self._spec.priority_exponent)
        self._age: float | None = None  # The mean age in rounds of the last sampled batch.
        self._rounds = 0
        self._new_rows: list[np.ndarray] = []
        zeros = np.zeros((self._batch_rows, row_bytes), np.uint8)
        self.example = self._batch(zeros, np.ones(self._batch_rows))

    def add(self, data: Collected, iteration: int) -> None:
        rows, self._rounds = data.sequences.to_rows(), iteration + 1
        self._store.add(self._store.end, rows)
        self._new_rows.append(rows)

    def take_new_rows(self) -> np.ndarray | None:
        parts, self._new_rows = self._new_rows, []
        return np.concatenate(parts) if parts else None

    def batches(self, iteration: int) -> Iterator[SequenceBatch]:
        if len(self._store) >= self._warmup_rows:
            rng = generator(self.config.seed, Purpose.REPLAY, iteration)
            yield from (self.sample(rng) for _ in range(self.config.updates_due(iteration)))

    def sample(self, rng: np.random.Generator) -> SequenceBatch:
        """Draws B sequences of T steps with replacement, as a batch [T, B, ...].

        The batch's importance weights are scaled so that the largest is 1.
        """
        rows, self._sampled, chances = self._store.sample(rng, self._batch_rows)
        rounds = self._sampled * self._rounds // self._store.end
        self._age = self._rounds - 1 - float(np.mean(rounds))
        return self._batch(rows, (chances.min() / chances) ** self._spec.importance_exponent)

    def update_priorities(self, metrics: Arrays) -> None:
        if self._spec.priority_exponent:
            self._store.prioritize(self._sampled, metrics["priorities"])

    def metrics(self) -> dict[str, float]:
        age = {} if self._age is None else {"batch_age": self._age}
        return age | {"replay_steps": self._steps(len(self._store))}

    def save(self) -> Arrays:
        return {"priorities": self._store.priorities.copy()}

    def restore(self, state: TrainState, rows: StoredRows) -> TrainState:
        saved = state.buffer.get("priorities", ())
        for first, part in rows:
            numbers = first + np.arange(len(part))
            self._store.add(first, part, saved[numbers % len(saved)] if len(saved) else None)
        self._store.end = state.rows_added
        if len(self._store) < min(state.rows_added, self._capacity):
            state = state.unrepeatable_because("A resume lacked some rows of replay.")
        if state.iteration:
            console.say(f"Replay resumes with {self._steps(len(self._store)):,} steps.")
        if (missing := self._steps(self._warmup_rows) - self._steps(len(self._store))) > 0:
            to_come = (self.config.final_iteration - state.iteration) * self.config.batch_size
            too_late = ", which is past the budget: nothing will be trained" * (missing > to_come)
            console.say(
                f"Training starts after {missing:,} steps (--initial_collect_steps){too_late}."
            )
        return state

    def _steps(self, rows: float) -> int:
        return round(min(rows, self._capacity) * self.config.collect_sequence_length)

    def _batch(self, rows: np.ndarray, weight: np.ndarray) -> SequenceBatch:
        batch = self.round_example.from_rows(rows)
        return batch._replace(weight=(weight.astype(np.float32)[None],))
