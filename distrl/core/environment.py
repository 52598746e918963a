"""The interface of a batch of environments, as actors and evaluators use it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from distrl.core.spaces import Leaves, Spaces

type Arrays = dict[str, np.ndarray]

# A key of `Step.info`. Where its value is 1, the simulation diverged and the step is not valid.
DIVERGED = "simulation_diverged"


class Step(NamedTuple):
    """The result of one action in each of B environments, before any reset.

    The caller keeps the arrays and may change them, so each step must return new ones.
    """

    observation: Leaves  # Each [B, ...].
    reward: np.ndarray  # [B]
    terminated: np.ndarray  # [B]
    truncated: np.ndarray  # [B]
    info: Arrays  # The numeric entries, each [B], with NaN where an environment gave none.


class Environments(Protocol):
    """B environments that step together. Each is reset after any step that ends its episode."""

    def reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> Leaves:
        """Resets the environments at the indices `ids`, and returns their first observations.

        Environments that have their own random generators use `rng` only if `reseed` is true, to
        seed those generators. In that case `ids` holds all B environments.
        """

    def step(self, action: Leaves) -> Step:
        """Applies `action`, each leaf [B, ...], which is within the action space."""

    def save(self) -> Arrays:
        """Returns the environments' state as named arrays, or {} if it cannot be saved."""

    def restore(self, state: Arrays) -> list[str] | None:
        """Restores what `save` returned. Returns any reasons why the resume may not be exact."""

    def render(self) -> np.ndarray:
        """Returns an image of the first environment, as uint8 [height, width, 3].

        The task must have been loaded with `render=True`.
        """

    def close(self) -> None:
        """Releases the environments' resources."""


@dataclasses.dataclass(frozen=True)
class Task:
    """Describes a kind of environment, and makes batches of it."""

    name: str
    spaces: Spaces
    simulator: str  # Describes what steps the environments, for display.
    # Creates a batch of environments. It takes their indices in the run, and a function that it
    # must call whenever it makes progress, so that slow work is not mistaken for a hang.
    make: Callable[[range, Callable[[], None]], Environments]
    max_episode_steps: int | None = None  # The time limit. `EnvRunner` enforces it.
    soft_horizon: int | None = None  # Steps after which `EnvRunner` truncates without a reset.
    frames_per_sec: float = 30.0  # Env steps in one second of video.
    # The next two hold this task's defaults for --frame_stack and --reward_clip.
    frame_stack: int = 1
    reward_clip: float = 0.0
    keeps_precision: bool = False  # If true, observations are not cast to float32 as in training.
    is_builtin: bool = False  # distrl's own simulator needs no trial before training.
    # The name of a wrapper that normalizes observations with statistics that an export would lack.
    normalizing_wrapper: str | None = None
