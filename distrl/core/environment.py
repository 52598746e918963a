"""What roles need from a simulator."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from distrl.core.spaces import Leaves, Spaces

type Arrays = dict[str, np.ndarray]

# An entry of `Step.info`. Where it is 1 the physics blew up, and the rest of that step is void.
DIVERGED = "simulation_diverged"


class Step(NamedTuple):
    """What followed an action in each of B environments, before any reset.

    The caller keeps the arrays and may change them, so they must be new ones.
    """

    observation: Leaves  # Each [B, ...].
    reward: np.ndarray  # [B]
    terminated: np.ndarray  # [B]
    truncated: np.ndarray  # [B]
    info: Arrays  # The numeric entries, each [B], with NaN where an environment gave none.


class Environments(Protocol):
    """B environments that step together. Each is reset after any step that ends its episode."""

    def reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> Leaves:
        """Starts new episodes in the environments `ids`, and returns their first observations.

        Environments with generators of their own draw on `rng` only to `reseed` them, which is
        asked of all B at once.
        """

    def step(self, action: Leaves) -> Step:
        """Applies `action`, each leaf [B, ...], which is within the action space."""

    def save(self) -> Arrays:
        """All that `restore` needs to go on in another process; empty if that cannot be done."""

    def restore(self, state: Arrays) -> list[str] | None:
        """Returns any reasons why they may not go on as they would have."""

    def render(self) -> np.ndarray:
        """The first environment, as uint8 [height, width, 3]. Needs a task loaded to render."""

    def close(self) -> None: ...


@dataclasses.dataclass(frozen=True)
class Task:
    """A kind of environment, of which any number can be made."""

    name: str
    spaces: Spaces
    simulator: str  # For people: what steps it.
    # Takes the environments' indices in the run, and a function to call after each piece of work
    # as a sign of life.
    make: Callable[[range, Callable[[], None]], Environments]
    max_episode_steps: int | None = None  # Whoever steps the environments enforces it.
    soft_horizon: int | None = None  # Likewise: cuts the episode, and does not reset.
    frames_per_sec: float = 30.0  # Steps in a second of video.
    # What this kind of task is usually trained with, where the settings leave it open.
    frame_stack: int = 1
    reward_clip: float = 0.0
    keeps_precision: bool = False  # Observations are not made float32, as training makes them.
    is_builtin: bool = False  # distrl's own simulator steps it, so it needs no trial.
    normalizing_wrapper: str | None = None  # One whose statistics an export would lack.
