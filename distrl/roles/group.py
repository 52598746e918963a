"""Several learners that make one update together, each from the sequences of its own shards.

The chief runs the run. It hands each follower its sequences, and checks its variables afterwards.
"""

import functools
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from distrl.core import protocol, space_codec
from distrl.core.algorithm import Algorithm
from distrl.core.environment import Arrays
from distrl.core.errors import FatalError
from distrl.core.group import Seat
from distrl.core.policy import NamedVariables
from distrl.core.progress import Progress, sha256
from distrl.core.sequence import Sequence
from distrl.core.spaces import Spaces
from distrl.ops.loops import each
from distrl.ops.moments import Moments
from distrl.roles.dispatcher import Answer
from distrl.roles.trainer import Trained, Trainer
from distrl.roles.update import Update


class MemberUpdate(Update):
    """Each replica is a process that holds only its part of the batch."""

    def __init__(
        self, algorithm: Algorithm, strategy: tf.distribute.Strategy, whole: Sequence
    ) -> None:
        """`whole` gives the shapes of the whole batch."""
        algorithm.pooled = lambda value: tf.distribute.get_replica_context().all_reduce(
            "MEAN", value
        )
        self.example = _parts(whole, strategy.num_replicas_in_sync)[0]
        super().__init__(algorithm, strategy, self.example)

    def randomness(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Each learner has an order of its own, of the samples that it holds."""
        learners = self._config.num_learners
        orders, seeds = self._shuffled(number, parts=learners)
        return orders.reshape(len(seeds), learners, self._minibatches, -1).swapaxes(1, 2), seeds

    def _compiled(self, function: Any) -> Any:
        # `prepare` pools its statistics, and XLA cannot hold an all-reduce.
        return function if function == self._algorithm.prepare else super()._compiled(function)


class _ChiefUpdate(MemberUpdate):
    pipes: list[Connection]

    def __call__(self, batch: Sequence, number: int, env_steps: int) -> Arrays:
        own, *others = _parts(batch.as_arrays(), 1 + len(self.pipes))
        for pipe, part in zip(self.pipes, others, strict=True):
            _send(pipe, part.columns() | {"position": [number, env_steps]})
        return super().__call__(own, number, env_steps)


class Chief(Trainer):
    def __init__(self, seat: Seat, *arguments: Any) -> None:
        """The other arguments are a `Trainer`'s."""
        super().__init__(*arguments)
        self._pipes, self._has_begun = seat.pipes, False

    @functools.cached_property
    def update(self) -> Update:
        update = _ChiefUpdate(self.algorithm, self._strategy, self.feed.example)
        update.pipes = self._pipes
        return update

    def _learn(self, collected: Sequence, before: Progress) -> tuple[Arrays, int]:
        if not self._has_begun:  # Only the chief has read the checkpoint or the warm start.
            self._has_begun = True
            for pipe in self._pipes:
                _send(pipe, self._variables.read())
        return super()._learn(collected, before)

    def train(self, before: Progress, batch: Sequence, answers: list[Answer]) -> Trained:
        trained = super().train(before, batch, answers)
        after = trained.progress
        for pipe in self._pipes:
            _send(pipe, after.observations._asdict())
        digest = sha256(after.variables)
        for rank, pipe in enumerate(self._pipes, start=1):
            if pipe.recv_bytes() != digest:
                raise FatalError(
                    f"Learner {rank} has other weights than the chief after iteration "
                    f"{after.iteration}, which is discarded. An algorithm may change a variable "
                    "only by gradients, or by what has passed through `pooled`."
                )
        return trained


def announce(seat: Seat, spaces: Spaces, frame_stack: int) -> None:
    """Tells the followers what to build their networks for, so that they make no environment."""
    for pipe in seat.pipes:
        _send(pipe, space_codec.encode(spaces) | {"frame_stack": frame_stack})


def announced(seat: Seat) -> tuple[Spaces, int]:
    arrays = _receive(seat.pipes[0])
    return space_codec.decode(arrays), int(arrays["frame_stack"])


def follow(
    seat: Seat, algorithm: Algorithm, strategy: tf.distribute.Strategy, whole: Sequence
) -> NoReturn:
    """The other side of `Chief`."""
    (pipe,), variables = seat.pipes, NamedVariables(algorithm.variables)
    update = MemberUpdate(algorithm, strategy, whole)
    variables.assign(_receive(pipe))
    while True:
        columns = _receive(pipe)
        metrics = update(update.example.with_columns(columns), *columns["position"].tolist())
        moments = _receive(pipe)
        algorithm.after_update(Moments(int(moments.pop("size")), **moments), metrics)
        pipe.send_bytes(sha256(variables.read()))


def _parts(batch: Sequence, count: int) -> list[Sequence]:
    """Equal runs of environments, and so of shards."""
    return [
        each(lambda column, i=i: np.split(column, count, axis=1)[i], batch) for i in range(count)
    ]


def _send(pipe: Connection, values: dict[str, Any]) -> None:
    pipe.send_bytes(protocol.pack({name: np.asarray(value) for name, value in values.items()}))


def _receive(pipe: Connection) -> Arrays:
    return protocol.unpack(pipe.recv_bytes())
