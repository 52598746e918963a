"""Connects one learner to the others of its group, which make each update together."""

import multiprocessing
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from distrl.core import packing
from distrl.core.environment import Arrays


class LearnerGroup(NamedTuple):
    """The group as one member sees it. Rank 0 is the chief, and the others are its followers.

    The chief exchanges arrays with each follower, and a follower only with the chief. A wait has
    no limit of its own: the supervisor ends the whole group once any member dies or goes silent.
    """

    rank: int
    ports: list[int]  # By rank, for TensorFlow's collective operations.
    pipes: dict[int, Connection]  # By the rank at the other end.

    @property
    def followers(self) -> range:
        """The ranks of all learners but the chief."""
        return range(1, len(self.ports))

    def send(self, rank: int, values: dict[str, Any]) -> None:
        """Sends named arrays or numbers to the learner with this `rank`."""
        arrays = {name: np.asarray(value) for name, value in values.items()}
        self.pipes[rank].send_bytes(packing.pack(arrays))

    def receive(self, rank: int) -> Arrays:
        """Waits for the next message from the learner with this `rank`, and returns its arrays."""
        return packing.unpack(self.pipes[rank].recv_bytes())

    def meet(self) -> None:
        """Blocks until every learner of the group has called this method."""
        if self.rank:
            self.send(0, {})
            self.receive(0)
            return
        for rank in self.followers:
            self.receive(rank)
        for rank in self.followers:
            self.send(rank, {})


def members(ports: list[int]) -> list[LearnerGroup]:
    """Returns one connected `LearnerGroup` per rank, for processes that are yet to be forked.

    `ports` holds each rank's TCP port for TensorFlow's collective operations.
    """
    pairs = {rank: multiprocessing.Pipe() for rank in range(1, len(ports))}
    chief = LearnerGroup(0, ports, {rank: near for rank, (near, _) in pairs.items()})
    return [chief, *(LearnerGroup(rank, ports, {0: far}) for rank, (_, far) in pairs.items())]
