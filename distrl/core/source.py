"""The interface of a source, which gives the learner its data one round at a time."""

import abc
from typing import NamedTuple

from distrl.core.algorithm import Algorithm
from distrl.core.environment import Arrays, Task
from distrl.core.rollout_summary import RolloutSummary
from distrl.core.sequence_batch import SequenceBatch
from distrl.core.train_state import TrainState
from distrl.ops.moments import Moments


class Collected(NamedTuple):
    """One round of data. A source that steps no environment gives only the sequences."""

    sequences: SequenceBatch  # [collect_sequence_length, num_envs, ...]
    env_steps: int = 0  # The steps of real environments that the round took.
    rollouts: tuple[RolloutSummary, ...] = ()  # One for each shard, in order.
    # Statistics of the observations, such as one per shard. If empty, the learner computes them.
    observations: tuple[Moments, ...] = ()
    actors: tuple[str, ...] = ()  # The name of the actor that collected each shard.
    unrepeatable: tuple[str, ...] = ()  # Reasons why the round may not be exactly repeatable.


class Source(abc.ABC):
    """Supplies the learner's data. Actors are the usual source, and a `DataSpec` can name another.

    For a run to be repeatable, a round must depend only on the settings, on the `TrainState` that
    `next` is given, and on what `save` returned.
    """

    def __init__(self, algorithm: Algorithm, task: Task) -> None:
        """`algorithm` has the networks. `task` has the spaces, and can make environments."""
        self.config = algorithm.config
        self.example = algorithm.empty_round(task.spaces)  # Every round must have its shapes.

    @abc.abstractmethod
    def next(self, state: TrainState) -> Collected:
        """Returns round number `state.iteration`, counted from 0, and waits for it if need be."""

    def publish(self, state: TrainState) -> None:  # noqa: B027 - Optional.
        """Receives the new weights, in `state.policy`, after each iteration."""

    def save(self) -> Arrays:
        """Returns named arrays to checkpoint for the next round. Never modify them afterwards."""
        return {}

    def restore(self, saved: Arrays) -> None:  # noqa: B027 - Optional.
        """Restores what `save` returned, when a run resumes."""

    def shards_by_actor(self) -> dict[str, int]:
        """Returns the number of shards that each actor has, for `distrl status`."""
        return {}
