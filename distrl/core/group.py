"""One learner's place in a group of them, and its lines to the others."""

import multiprocessing
from multiprocessing.connection import Connection
from typing import NamedTuple


class Seat(NamedTuple):
    """Learner 0 is the chief, and the others follow it.

    A wait on a pipe or in a collective has no limit of its own: the supervisor ends the whole
    group once any member has died or gone silent.
    """

    rank: int
    ports: list[int]  # Of all the learners, for their collectives.
    pipes: list[Connection]  # The chief's to each follower, or a follower's to the chief.

    def meet(self) -> None:
        """Returns once every learner has called it."""
        if self.rank:
            self.pipes[0].send_bytes(b"")
        for pipe in self.pipes:
            pipe.recv_bytes()
        if not self.rank:
            for pipe in self.pipes:
                pipe.send_bytes(b"")


def seats(ports: list[int]) -> list[Seat]:
    """One for each port, to hand to processes that are yet to be forked."""
    near, far = zip(*(multiprocessing.Pipe() for _ in ports[1:]), strict=True)
    followers = (Seat(rank, ports, [pipe]) for rank, pipe in enumerate(far, start=1))
    return [Seat(0, ports, list(near)), *followers]
