"""What stands between a collected round and the batches that are trained on."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf

from distrl.core.algorithm import Algorithm
from distrl.core.config import Config
from distrl.core.environment import Arrays
from distrl.core.errors import FatalError
from distrl.core.learning_config import QConfig, ReplayConfig
from distrl.core.progress import Progress
from distrl.core.randomness import Purpose, generator
from distrl.core.sequence import Sequence, empty_sequence
from distrl.core.spaces import Spaces
from distrl.monitoring import console
from distrl.replay.buffer import Buffer

_NEGLIGIBLE = 1e-7  # A reward discounted this far is lost in float32 anyway.


class Feed:
    """Hands each round on as it is."""

    def __init__(self, example: Sequence) -> None:
        """`example` has the shapes of a batch."""
        self.example = example
        self.new_rows: np.ndarray | None = None  # What the last round added to a replay buffer.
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

    def restore(self, progress: Progress, rows: Iterable[tuple[int, np.ndarray]]) -> Progress:
        """`rows` are the parts of the replay log, each with its first number.

        Returns `progress`, with a note if the run cannot go on exactly as it would have.
        """
        return progress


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
        held, count, collected = self._held, self._config.num_envs, collected.as_arrays()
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

    def restore(self, progress: Progress, rows: Iterable[tuple[int, np.ndarray]]) -> Progress:
        self._held = progress.feed or self._held
        return progress

    def _require_room(self) -> None:
        if len(self._held["env"]) > (capacity := self._config.replay_capacity):
            raise FatalError(
                f"More than --replay_capacity={capacity} sequences are waiting for their episodes "
                "to end. Raise it, or lower --discount_factor."
            )


class Replay(Feed):
    """Adds each environment's sequence to a buffer, and samples a set amount for each round.

    So the samples, and their ratio to inserts, are the same whoever collects, and however fast.
    """

    def __init__(self, example: Sequence, config: Config) -> None:
        """`example` is a round."""
        settings, length = config.learning_as(ReplayConfig), config.collect_sequence_length
        self._priority_exponent = self._importance_exponent = 0.0
        if isinstance(settings, QConfig) and settings.priority_exponent:
            self._priority_exponent = settings.priority_exponent
            self._importance_exponent = settings.importance_exponent
        self._config, self._round, self._capacity = config, example, config.buffer_capacity
        self._burn_in = min(settings.initial_collect_steps / length, self._capacity)
        row_bytes, self._count = example.to_rows().shape[1], config.update_size // length
        self._buffer = Buffer(self._capacity, row_bytes, self._priority_exponent)
        rows = np.zeros((self._count, row_bytes), np.uint8)
        super().__init__(self._batch(rows, np.ones(self._count)))

    def batches(self, collected: Sequence, iteration: int) -> Iterator[Sequence]:
        self.new_rows = rows = collected.to_rows()
        self._buffer.add(iteration * len(rows), rows)
        if len(self._buffer) >= self._burn_in:
            rng = generator(self._config.seed, Purpose.REPLAY, iteration)
            yield from (self.sample(rng) for _ in range(self._config.updates_due(iteration)))

    def sample(self, rng: np.random.Generator) -> Sequence:
        rows, self._sampled, chances = self._buffer.sample(rng, self._count)
        num_envs = self._config.num_envs
        self.age = self._buffer.end / num_envs - 1 - float(np.mean(self._sampled // num_envs))
        return self._batch(rows, (chances.min() / chances) ** self._importance_exponent)

    def learned(self, metrics: Arrays) -> None:
        if self._priority_exponent:
            self._buffer.prioritize(self._sampled, metrics["priorities"])

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"replay_steps": self._steps(len(self._buffer))}

    def save(self) -> Arrays:
        return {"priorities": self._buffer.priorities.copy()}

    def restore(self, progress: Progress, rows: Iterable[tuple[int, np.ndarray]]) -> Progress:
        saved = progress.feed.get("priorities", ())
        for first, part in rows:
            numbers = first + np.arange(len(part))
            self._buffer.add(first, part, saved[numbers % len(saved)] if len(saved) else None)
        if len(self._buffer) < min(progress.iteration * self._config.num_envs, self._capacity):
            progress = progress.unrepeatable_because("A resume lacked some rows of replay.")
        if progress.iteration:
            console.say(f"Replay resumes with {self._steps(len(self._buffer)):,} steps.")
        if (missing := self._steps(self._burn_in) - self._steps(len(self._buffer))) > 0:
            too_late = progress.env_steps + missing > self._config.final_env_steps
            console.say(
                f"Training starts after {missing:,} steps (--initial_collect_steps)"
                + (", which is past the budget: nothing will be trained." if too_late else ".")
            )
        return progress

    def _steps(self, rows: float) -> int:
        return round(min(rows, self._capacity) * self._config.collect_sequence_length)

    def _batch(self, rows: np.ndarray, weight: np.ndarray) -> Sequence:
        return self._round.from_rows(rows)._replace(weight=(weight.astype(np.float32)[None],))


def feed_for(algorithm: Algorithm, spaces: Spaces) -> Feed:
    config, state = algorithm.config, algorithm.policy.state_spec
    example = empty_sequence(spaces, state, config.collect_sequence_length, config.num_envs)
    if config.replays:
        return Replay(example, config)
    if config.learning.whole_episodes:
        traced = tf.function(algorithm.final_values, autograph=False)
        return WholeEpisodes(example, config, lambda x: traced(x).numpy())
    return Feed(example)
