"""The one format that experience has, from actor to loss."""

from typing import Any, NamedTuple

import numpy as np

from distrl.core.spaces import Spaces


class Sequence(NamedTuple):
    """T steps of B environments. Every field is an array or tensor of shape [T, B, ...].

    Every step is a real transition: when an episode ends at step t, step t + 1 is the first of
    the next episode.
    """

    observation: Any  # Seen before acting.
    action: Any  # As sampled, before any clipping.
    log_prob: Any  # Of `action`, under the policy that acted.
    reward: Any
    terminated: Any  # The episode ended, and nothing follows.
    truncated: Any  # The episode was cut short, and would have gone on.
    # What followed step t, wherever `observation[t + 1]` is not that: at an episode's end and at
    # the last step. Zero elsewhere.
    final_observation: Any

    @classmethod
    def join(cls, parts: list["Sequence"]) -> "Sequence":
        """The environments of all `parts` side by side."""
        return cls(*(np.concatenate(column, axis=1) for column in zip(*parts, strict=True)))


def empty_sequence(spaces: Spaces, length: int, num_envs: int) -> Sequence:
    """A sequence of zeros. It also serves as the description of shapes and types."""

    def zeros(shape: tuple[int, ...] = (), dtype: Any = np.float32) -> np.ndarray:
        return np.zeros((length, num_envs, *shape), dtype)

    return Sequence(
        observation=zeros(spaces.observation.shape, spaces.observation.dtype),
        action=zeros(spaces.action.shape, spaces.action.dtype),
        log_prob=zeros(),
        reward=zeros(),
        terminated=zeros(dtype=bool),
        truncated=zeros(dtype=bool),
        final_observation=zeros(spaces.observation.shape, spaces.observation.dtype),
    )
