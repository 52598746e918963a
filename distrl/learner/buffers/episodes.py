"""The buffer of algorithms that need the returns of whole episodes."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from distrl.core import row_layout
from distrl.core.algorithm import Algorithm
from distrl.core.buffer import Buffer, StoredRows
from distrl.core.environment import Arrays, Task
from distrl.core.sequence_batch import SequenceBatch
from distrl.core.source import Collected
from distrl.core.train_state import TrainState
from distrl.errors import FatalError

_NEGLIGIBLE = 1e-7  # A reward discounted this far is lost in float32 anyway.


class EpisodeBuffer(Buffer):
    """Holds each sequence until the episode that was running at its last step has ended.

    The rest of that episode's discounted return, bootstrapped from the value function at a time
    limit, is then added to the sequence's last reward, and that step is marked as terminated.
    """

    def __init__(self, algorithm: Algorithm, task: Task) -> None:
        super().__init__(algorithm, task)
        example = self.round_example
        self._final_values = tf.function(algorithm.final_values, autograph=False)
        self._discount = self.config.learning.discount_factor
        self._layout = row_layout.describe(example)
        self._age: float | None = None  # The mean number of rounds that the last batch was held.
        # Each array has one entry per held sequence. "rest" is the discounted return collected
        # since the sequence ended. "discount" applies to the next reward, and is 0 once the return
        # is complete.
        self._held = {
            "rows": example.to_rows()[:0],
            "env": np.empty(0, int),
            "round": np.empty(0, int),
            "rest": np.empty(0),
            "discount": np.empty(0),
        }

    def add(self, data: Collected, iteration: int) -> None:
        self._drop_interrupted(data)
        held, count, new = self._held, self.config.num_envs, data.sequences.as_arrays()
        ended = new.terminated | new.truncated
        reward = new.reward.astype(float)
        if (cut := new.truncated & ~new.terminated).any():
            reward += self._discount * np.where(cut, self._final_values(new).numpy(), 0)
        in_first_episode = np.cumsum(ended, axis=0) - ended == 0
        head = self._discount ** np.arange(len(reward)) @ (reward * in_first_episode)
        carried = np.where(ended.any(axis=0), 0, self._discount ** len(reward))
        discount = held["discount"] * carried[held["env"]]
        old = held | {
            "rest": held["rest"] + held["discount"] * head[held["env"]],
            "discount": np.where(discount < _NEGLIGIBLE, 0, discount),
        }
        added = {
            "rows": new.to_rows(),
            "env": np.arange(count),
            "round": np.full(count, iteration),
            "rest": reward[-1] - new.reward[-1],
            "discount": np.where(ended[-1], 0, self._discount),
        }
        self._held = {name: np.concatenate([old[name], added[name]]) for name in added}

    def batches(self, iteration: int) -> Iterator[SequenceBatch]:
        held, count = self._held, self.config.num_envs
        ready = np.flatnonzero(held["discount"] == 0)
        ready = ready[: len(ready) // count * count]
        self._held = {name: np.delete(array, ready, axis=0) for name, array in held.items()}
        if len(self._held["env"]) > (capacity := self.config.replay_capacity):
            raise FatalError(
                f"More than --replay_capacity={capacity} sequences are waiting for their episodes "
                "to end. Raise it, or lower --discount_factor."
            )
        for chosen in ready.reshape(-1, count):
            batch = self.example.from_rows(held["rows"][chosen])
            batch.reward[-1] += held["rest"][chosen]
            batch.terminated[-1] = True
            self._age = iteration - float(held["round"][chosen].mean())
            yield batch

    def metrics(self) -> dict[str, float]:
        return {} if self._age is None else {"batch_age": self._age}

    def save(self) -> Arrays:
        return self._held | {"layout": self._layout}

    def restore(self, state: TrainState, rows: StoredRows) -> TrainState:
        if saved := dict(state.buffer):
            layout = saved.pop("layout", None)
            self._held = saved | {"rows": row_layout.convert(saved["rows"], layout, self.example)}
        return state

    def _drop_interrupted(self, data: Collected) -> None:
        """Drops the sequences whose episodes were lost because their shard was restarted."""
        restarted = [shard for shard, each in enumerate(data.rollouts) if not each.continued]
        if restarted:
            shards = self._held["env"] // self.config.shard_size
            known = (self._held["discount"] == 0) | ~np.isin(shards, restarted)
            self._held = {name: array[known] for name, array in self._held.items()}
