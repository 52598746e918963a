"""Lets several learners make each update together, each from the sequences of its own shards.

The chief (rank 0) drives the run. It sends each follower its part of the batch, and checks after
each iteration that the follower's variables match its own.
"""

import functools
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from distrl.cluster.learner_group import LearnerGroup
from distrl.core import space_codec
from distrl.core.algorithm import Algorithm
from distrl.core.environment import Arrays
from distrl.core.policy import NamedVariables
from distrl.core.sequence_batch import SequenceBatch
from distrl.core.source import Collected
from distrl.core.spaces import Spaces
from distrl.core.train_state import TrainState, sha256
from distrl.errors import FatalError
from distrl.learner.trainer import Trained, Trainer
from distrl.learner.update import Update
from distrl.ops.loops import map_structure
from distrl.ops.moments import Moments


class MemberUpdate(Update):
    """One learner's side of an update that several learner processes make together.

    Each process is one `tf.distribute` replica, and holds only its part of the batch.
    """

    def __init__(
        self, algorithm: Algorithm, strategy: tf.distribute.Strategy, whole: SequenceBatch
    ) -> None:
        """`whole` is an example of the batch before it is split among the learners."""
        algorithm.pooled = lambda value: tf.distribute.get_replica_context().all_reduce(
            "MEAN", value
        )
        self.example = _parts(whole, strategy.num_replicas_in_sync)[0]
        super().__init__(algorithm, strategy, self.example)

    def randomness(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns shuffled sample indices and noise seeds, shaped as in `Update.randomness`.

        Each learner shuffles only its own samples. `number` counts the run's earlier updates.
        """
        learners = self._config.num_learners
        orders, seeds = self._shuffled(number, parts=learners)
        return orders.reshape(len(seeds), learners, self._minibatches, -1).swapaxes(1, 2), seeds

    def _compiled(self, function: Any) -> Any:
        # `prepare` pools its statistics, and an XLA program cannot contain an all-reduce.
        return function if function == self._algorithm.prepare else super()._compiled(function)


class _ChiefUpdate(MemberUpdate):
    """The chief's update, which first sends each follower its part of the batch."""

    learners: LearnerGroup

    def __call__(self, batch: SequenceBatch, number: int, clock: int) -> Arrays:
        parts = _parts(batch.as_arrays(), len(self.learners.ports))
        for rank in self.learners.followers:
            self.learners.send(rank, parts[rank].columns() | {"position": [number, clock]})
        return super().__call__(parts[0], number, clock)


class Chief(Trainer):
    """The trainer of the first learner (rank 0), which leads the others through each update.

    Each of the others, its followers, runs `follow`.
    """

    def __init__(self, learners: LearnerGroup, *arguments: Any) -> None:
        """`learners` connects the chief to its followers. `arguments` go to `Trainer`."""
        super().__init__(*arguments)
        self._learners, self._has_begun = learners, False

    @functools.cached_property
    def update(self) -> Update:
        update = _ChiefUpdate(self.algorithm, self._strategy, self.buffer.example)
        update.learners = self._learners
        return update

    def _learn(self, before: TrainState) -> tuple[Arrays, int]:
        if not self._has_begun:  # Only the chief has read the checkpoint or the warm start.
            self._has_begun = True
            for rank in self._learners.followers:
                self._learners.send(rank, self._variables.read())
        return super()._learn(before)

    def train(self, before: TrainState, data: Collected) -> Trained:
        trained = super().train(before, data)
        after = trained.train_state
        for rank in self._learners.followers:
            self._learners.send(rank, after.observations._asdict())
        digest = sha256(after.variables)
        for rank in self._learners.followers:
            if self._learners.receive(rank)["digest"].tobytes() != digest:
                raise FatalError(
                    f"Learner {rank} has other weights than the chief after iteration "
                    f"{after.iteration}, which is discarded. An algorithm may change a variable "
                    "only by gradients, or by what has passed through `pooled`."
                )
        return trained


def announce(learners: LearnerGroup, spaces: Spaces, frame_stack: int) -> None:
    """Sends the other learners the task's spaces and its number of stacked frames.

    They can then build their networks without making an environment.
    """
    for rank in learners.followers:
        learners.send(rank, space_codec.encode(spaces) | {"frame_stack": frame_stack})


def announced(learners: LearnerGroup) -> tuple[Spaces, int]:
    """Waits for the spaces and the number of stacked frames that the chief announces."""
    arrays = learners.receive(0)
    return space_codec.decode(arrays), int(arrays["frame_stack"])


def follow(
    learners: LearnerGroup,
    algorithm: Algorithm,
    strategy: tf.distribute.Strategy,
    whole: SequenceBatch,
) -> NoReturn:
    """Runs a follower's loop, which trains on each part of a batch that the chief sends.

    `whole` is an example of the batch before it is split among the learners.
    """
    variables = NamedVariables(algorithm.variables)
    update = MemberUpdate(algorithm, strategy, whole)
    variables.assign(learners.receive(0))
    while True:
        columns = learners.receive(0)
        metrics = update(update.example.with_columns(columns), *columns["position"].tolist())
        moments = learners.receive(0)
        algorithm.after_update(Moments(int(moments.pop("size")), **moments), metrics)
        learners.send(0, {"digest": np.frombuffer(sha256(variables.read()), np.uint8)})


def _parts(batch: SequenceBatch, count: int) -> list[SequenceBatch]:
    """Splits a batch [T steps, B sequences, ...] into `count` equal batches along B."""
    return [
        map_structure(lambda column, i=i: np.split(column, count, axis=1)[i], batch)
        for i in range(count)
    ]
