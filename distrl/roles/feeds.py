"""What stands between a collected round and the batches that are trained on."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf

from distrl.core.algorithm import Algorithm
from distrl.core.config import Config
from distrl.core.environment import Arrays
from distrl.core.errors import FatalError
from distrl.core.learning_config import QConfig, ReplayConfig
from distrl.core.progress import Progress
from distrl.core.sequence import Sequence, empty_sequence
from distrl.core.spaces import Spaces
from distrl.monitoring import console
from distrl.ops.loops import each
from distrl.replay import table

_NEGLIGIBLE = 1e-7  # A reward discounted this far is lost in float32 anyway.


class Feed:
    """Hands each round on as it is."""

    def __init__(self, example: Sequence) -> None:
        """`example` has the shapes of a batch."""
        self.example = example
        self.new_rows: np.ndarray | None = None  # What the last round added to a replay table.
        self.age: float | None = None  # Mean rounds that the last batch had waited, if any can.

    def cut(self, envs: np.ndarray) -> None:
        """Says that these environments lost the episodes they were in before the coming round."""

    def batches(self, collected: Sequence, iteration: int) -> Iterator[Sequence]:
        """Any number, for the round that follows `iteration` finished ones."""
        yield collected

    def learned(self, metrics: Arrays) -> None:
        """Follows the update on each batch."""

    def metrics(self) -> dict[str, float]:
        return {} if self.age is None else {"batch_age": self.age}

    def save(self) -> Arrays:
        return {}

    def restore(self, progress: Progress, rows: Iterable[tuple[int, np.ndarray]]) -> None:
        """`rows` are the parts of the replay log, each with its first number."""


class WholeEpisodes(Feed):
    """Holds each environment's sequence back until the episode under way at its end is over.

    The rest of that episode's return, and at a time limit the value of what would have followed,
    is then added to the sequence's last reward, and that step is marked as a termination.
    """

    def __init__(
        self, example: Sequence, config: Config, final_values: Callable[[Sequence], np.ndarray]
    ) -> None:
        super().__init__(example)
        self._config, self._final_values = config, final_values
        self._discount = config.learning.discount_factor
        # Of each sequence held: its environment and round, the return since its end, and the
        # discount of the next reward, which is 0 once nothing more is to come.
        self._held = {
            "rows": example.to_rows()[:0],
            "env": np.empty(0, int),
            "round": np.empty(0, int),
            "rest": np.empty(0),
            "discount": np.empty(0),
        }

    def cut(self, envs: np.ndarray) -> None:
        known = (self._held["discount"] == 0) | ~np.isin(self._held["env"], envs)
        self._held = {name: array[known] for name, array in self._held.items()}

    def batches(self, collected: Sequence, iteration: int) -> Iterator[Sequence]:
        held, count = self._held, self._config.num_envs
        ended = collected.terminated | collected.truncated
        reward = collected.reward.astype(float)
        if (cut := collected.truncated & ~collected.terminated).any():
            reward += self._discount * np.where(cut, self._final_values(collected), 0)
        in_first_episode = np.cumsum(ended, axis=0) - ended == 0
        head = self._discount ** np.arange(len(reward)) @ (reward * in_first_episode)
        carried = np.where(ended.any(axis=0), 0, self._discount ** len(reward))
        discount = held["discount"] * carried[held["env"]]
        old = held | {
            "rest": held["rest"] + held["discount"] * head[held["env"]],
            "discount": np.where(discount < _NEGLIGIBLE, 0, discount),
        }
        new = {
            "rows": collected.to_rows(),
            "env": np.arange(count),
            "round": np.full(count, iteration),
            "rest": reward[-1] - collected.reward[-1],
            "discount": np.where(ended[-1], 0, self._discount),
        }
        held = {name: np.concatenate([old[name], new[name]]) for name in new}

        ripe = np.flatnonzero(held["discount"] == 0)
        ripe = ripe[: len(ripe) // count * count]
        self._held = {name: np.delete(array, ripe, axis=0) for name, array in held.items()}
        self._require_room()
        for chosen in ripe.reshape(-1, count):
            batch = self.example.from_rows(held["rows"][chosen])
            batch.reward[-1] += held["rest"][chosen]
            batch.terminated[-1] = True
            self.age = iteration - float(held["round"][chosen].mean())
            yield batch

    def save(self) -> Arrays:
        return self._held

    def restore(self, progress: Progress, rows: Iterable[tuple[int, np.ndarray]]) -> None:
        self._held = progress.feed or self._held

    def _require_room(self) -> None:
        if len(self._held["env"]) > (capacity := self._config.replay_capacity):
            raise FatalError(
                f"More than --replay_capacity={capacity} sequences are waiting for their episodes "
                "to end. Raise it, or lower --discount_factor."
            )


class Replay(Feed):
    """Adds each environment's sequence to a table, and samples a set amount for each round.

    So the ratio of samples to inserts is the same whoever collects, and however fast.
    """

    def __init__(self, example: Sequence, config: Config, stack: contextlib.ExitStack) -> None:
        """`example` is a round."""
        settings, length = config.learning_as(ReplayConfig), config.collect_sequence_length
        self._priority_exponent = self._importance_exponent = 0.0
        if isinstance(settings, QConfig) and settings.priority_exponent:
            self._priority_exponent = settings.priority_exponent
            self._importance_exponent = settings.importance_exponent
        self._config, self._round, self._capacity = config, example, config.table_capacity
        self._burn_in = min(settings.initial_collect_steps / length, self._capacity)
        self._size = self._end = 0
        # A copy of the table's, by number modulo the capacity, for the checkpoints.
        self._priorities = np.zeros(self._capacity if self._priority_exponent else 1, np.float32)

        row_bytes, count = example.to_rows().shape[1], config.update_size // length
        address = stack.enter_context(table.serve(self._capacity, self._priority_exponent))
        self._table = table.Table(address, row_bytes, count)
        super().__init__(self._batch(np.zeros((count, row_bytes), np.uint8), np.ones(count)))

    def batches(self, collected: Sequence, iteration: int) -> Iterator[Sequence]:
        self.new_rows = rows = collected.to_rows()
        first = iteration * len(rows)
        self._priorities[self._slots(first + np.arange(len(rows)))] = self._priorities.max() or 1
        self._add(first, rows)
        if self._size >= self._burn_in:
            yield from (self.sample() for _ in range(self._config.updates_due(iteration)))

    def sample(self) -> Sequence:
        self._sample = sample = self._table.sample()
        num_envs = self._round.reward.shape[1]
        self.age = self._end / num_envs - 1 - float(np.mean(sample.numbers // num_envs))
        relative = sample.probabilities.min() / sample.probabilities
        return self._batch(sample.rows, relative**self._importance_exponent)

    def learned(self, metrics: Arrays) -> None:
        if self._priority_exponent:
            present = self._sample.numbers >= self._end - self._capacity
            priorities = table.safe(metrics["priorities"][present])
            self._priorities[self._slots(self._sample.numbers[present])] = priorities
            self._table.update(self._sample.keys[present], priorities)

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"replay_steps": self._steps(self._size)}

    def save(self) -> Arrays:
        return {"priorities": self._priorities.copy()}

    def restore(self, progress: Progress, rows: Iterable[tuple[int, np.ndarray]]) -> None:
        saved = progress.feed.get("priorities", self._priorities)
        for first, part in rows:
            numbers = first + np.arange(len(part))
            self._priorities[self._slots(numbers)] = saved[numbers % len(saved)]
            self._add(first, part)
        if progress.iteration:
            console.say(f"Replay resumes with {self._steps(self._size):,} steps.")
        if (missing := self._steps(self._burn_in) - self._steps(self._size)) > 0:
            too_late = progress.env_steps + missing > self._config.final_env_steps
            console.say(
                f"Training starts after {missing:,} steps (--initial_collect_steps)"
                + (", which is past the budget: nothing will be trained." if too_late else ".")
            )

    def _steps(self, rows: float) -> int:
        return round(min(rows, self._capacity) * self._config.collect_sequence_length)

    def _add(self, first: int, rows: np.ndarray) -> None:
        self._table.add(rows, first, self._priorities[self._slots(first + np.arange(len(rows)))])
        self._size, self._end = self._size + len(rows), first + len(rows)

    def _slots(self, numbers: np.ndarray) -> np.ndarray:
        return numbers % len(self._priorities)

    def _batch(self, rows: np.ndarray, weight: np.ndarray) -> Sequence:
        return self._round.from_rows(rows)._replace(weight=(weight.astype(np.float32)[None],))


def feed_for(algorithm: Algorithm, spaces: Spaces, stack: contextlib.ExitStack) -> Feed:
    """`stack` closes the replay table, if there is one."""
    config, state = algorithm.config, algorithm.policy.state_spec
    example = empty_sequence(spaces, state, config.collect_sequence_length, config.num_envs)
    if config.replays:
        return Replay(example, config, stack)
    if config.learning.whole_episodes:
        traced = tf.function(algorithm.final_values, autograph=False)
        return WholeEpisodes(example, config, lambda x: traced(x).numpy())
    return Feed(example)
