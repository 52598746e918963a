"""Defines `SequenceBatch`, the format of experience all the way from an actor to a loss."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from distrl.core.spaces import Spaces


class SequenceBatch(NamedTuple):
    """T steps of B environments, in arrays or tensors of shape [T, B, ...].

    Every step is a real transition: when an episode ends at step t, step t + 1 is the first of
    the next episode.
    """

    observation: Any  # Seen before acting: a tuple with a part for each of `Spaces.inputs`.
    action: Any  # [T, B, A], flat and as sampled, before any clipping.
    log_prob: Any  # The log probability of `action` under the policy that acted.
    reward: Any
    terminated: Any  # The episode ended, and nothing follows.
    truncated: Any  # The episode was cut short, and would have gone on.
    # The observation after step t, where `observation[t + 1]` does not hold it: at an episode's
    # end and at the last step. Zero elsewhere.
    final_observation: Any
    state: Any  # The policy's state before the first step: a tuple, each part [1, B, ...].
    weight: Any = ()  # From a replay buffer, a tuple of one part [1, B]: the importance weight.

    def columns(self) -> dict[str, Any]:
        """Returns every array by name. The parts of a tuple are named like `observation_0`."""
        columns: dict[str, Any] = {}
        for field, value in self._asdict().items():
            if isinstance(value, tuple):
                columns |= {f"{field}_{index}": part for index, part in enumerate(value)}
            else:
                columns[field] = value
        return columns

    def with_columns(self, columns: Mapping[str, Any]) -> "SequenceBatch":
        """Returns a batch of this structure that holds `columns`. The inverse of `columns`."""
        return SequenceBatch._make(
            tuple(columns[f"{field}_{index}"] for index in range(len(value)))
            if isinstance(value, tuple)
            else columns[field]
            for field, value in self._asdict().items()
        )

    def as_arrays(self) -> "SequenceBatch":
        """Returns the batch with NumPy arrays in place of tensors, sharing their memory."""
        return self.with_columns({name: np.asarray(each) for name, each in self.columns().items()})

    def to_rows(self) -> np.ndarray:
        """Returns uint8 [B, bytes], in which each row holds all of one environment's data."""
        by_env = (column.swapaxes(0, 1) for column in self.as_arrays().columns().values())
        rows = (
            np.ascontiguousarray(each).reshape(len(each), math.prod(each.shape[1:]))
            for each in by_env
        )
        return np.concatenate([row.view(np.uint8) for row in rows], axis=1)

    def from_rows(self, rows: np.ndarray) -> "SequenceBatch":
        """Returns `rows` [N, bytes] as a batch like this one, [T, N, ...]. Inverts `to_rows`."""
        columns, start = {}, 0
        for name, column in self.columns().items():
            one = column[:, 0]
            values = rows[:, start : start + one.nbytes].view(one.dtype)
            columns[name] = values.reshape(len(rows), *one.shape).swapaxes(0, 1).copy()
            start += one.nbytes
        return self.with_columns(columns)

    @classmethod
    def join(cls, parts: list["SequenceBatch"]) -> "SequenceBatch":
        """Concatenates `parts` along the environment axis B."""
        columns = [part.columns() for part in parts]
        joined = {name: np.concatenate([c[name] for c in columns], axis=1) for name in columns[0]}
        return parts[0].with_columns(joined)


def empty_sequence(
    spaces: Spaces, state_spec: Iterable[Any], length: int, num_envs: int
) -> SequenceBatch:
    """Returns a batch of zeros [length, num_envs, ...], which also describes shapes and dtypes.

    `state_spec` is the policy's `Policy.state_spec`.
    """

    def zeros(shape: Iterable[int] = (), dtype: Any = np.float32, steps: int = length) -> Any:
        return np.zeros((steps, num_envs, *shape), dtype)

    inputs = spaces.inputs
    return SequenceBatch(
        observation=tuple(zeros(leaf.shape, leaf.dtype) for leaf in inputs),
        action=zeros([spaces.action.width]),
        log_prob=zeros(),
        reward=zeros(),
        terminated=zeros(dtype=bool),
        truncated=zeros(dtype=bool),
        final_observation=tuple(zeros(leaf.shape, leaf.dtype) for leaf in inputs),
        state=tuple(zeros(spec.shape, spec.dtype.as_numpy_dtype, steps=1) for spec in state_spec),
    )
