"""What roles need from a simulator."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from distrl.core.spaces import Spaces

Arrays = dict[str, np.ndarray]


class Step(NamedTuple):
    """What followed an action in each of B environments, before any reset."""

    observation: np.ndarray  # [B, ...]
    reward: np.ndarray  # [B]
    terminated: np.ndarray  # [B]
    truncated: np.ndarray  # [B]


class Environments(Protocol):
    """B environments that step together and reset only when told to."""

    def reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> np.ndarray:
        """Starts new episodes in the environments `ids`, and returns their first observations.

        Environments with generators of their own draw on `rng` only to `reseed` them.
        """

    def step(self, action: np.ndarray) -> Step:
        """Applies `action` [B, ...], which is within the action space."""

    def save(self) -> Arrays:
        """All that `restore` needs to go on in another process; empty if that cannot be done."""

    def restore(self, state: Arrays) -> None: ...

    def close(self) -> None: ...


@dataclasses.dataclass(frozen=True)
class Task:
    """A kind of environment, of which any number can be made."""

    name: str
    spaces: Spaces
    simulator: str  # For people: what steps it.
    restorable: bool  # Whether `Environments.save` gives a state.
    # Takes a count, and a function to call after each piece of work as a sign of life.
    make: Callable[[int, Callable[[], None]], Environments]
