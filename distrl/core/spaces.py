"""Observation and action spaces, as plain data.

Inside distrl a nested value is a flat tuple of arrays, its *leaves*, and an action is one vector.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

type Leaves = tuple[np.ndarray, ...]
type Path = tuple[str | int, ...]

MASK = "action_mask"  # In Dict observations: a flag per option of each discrete action.
_WIDEST_RANGE = 1e6


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """Arrays between two inclusive bounds, which give the shape and the environment's own dtype."""

    low: np.ndarray
    high: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def size(self) -> int:
        return self.low.size

    @property
    def dtype(self) -> np.dtype:
        """The type that observations have in sequences."""
        return np.dtype(np.uint8 if self.low.dtype == np.uint8 else np.float32)

    def __str__(self) -> str:
        if (
            self.size
            and (self.low == self.low.flat[0]).all()
            and (self.high == self.high.flat[0]).all()
        ):
            bounds = f"{self.low.flat[0]} to {self.high.flat[0]}"
        else:
            bounds = (
                "bounds " + hashlib.sha256(self.low.tobytes() + self.high.tobytes()).hexdigest()[:8]
            )
        return f"{type(self).__name__}({self.shape}, {self.low.dtype}, {bounds})"


class Box(Leaf):
    """Quantities."""

    @property
    def bounded(self) -> np.ndarray:
        """Where the bounds say something about scale. Very wide ones stand in for infinity."""
        return self.high / 2 - self.low / 2 < _WIDEST_RANGE / 2

    @property
    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and half the range. Where there is none: the value nearest to 0, and 1."""
        spans, nearest_zero = self.bounded & (self.low < self.high), np.clip(0, self.low, self.high)
        low = np.where(spans, self.low, nearest_zero - 1)
        high = np.where(spans, self.high, nearest_zero + 1)
        return ((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)


class Discrete(Leaf):
    """Choices. Gymnasium's Discrete has the shape (); MultiDiscrete and MultiBinary have others."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int32)

    @property
    def options(self) -> np.ndarray:
        """How many each choice has, [size]."""
        return np.ravel(self.high.astype(np.int64) - self.low + 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """A leaf, or dicts and tuples of them to any depth. Dicts are read in order of key."""

    structure: Any

    @functools.cached_property
    def paths(self) -> tuple[Path, ...]:
        return tuple(_paths(self.structure))

    @functools.cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        return self.flatten(self.structure)

    def flatten(self, value: Any) -> tuple[Any, ...]:
        """The leaves of a value with this structure. Raises `LookupError` if one is missing."""
        leaves = []
        for path in self.paths:
            part = value
            for key in path:
                part = part[key]
            leaves.append(part)
        return tuple(leaves)

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        return _fill(self.structure, iter(leaves))

    def names(self, root: str) -> list[str]:
        """A name for each leaf, such as `observation/arm/0`."""
        return ["/".join(map(str, (root, *path))) for path in self.paths]

    def __str__(self) -> str:
        return str(self.unflatten(map(str, self.leaves))).replace("'", "")


class ActionSpace(Space):
    """A flat action is a float32 vector: every Box's numbers, then every choice, counted from 0."""

    @functools.cached_property
    def bounds(self) -> Box:
        """Of the numbers, [num_numbers]."""
        boxes = [leaf for leaf in self.leaves if isinstance(leaf, Box)]
        return Box(_joined(box.low for box in boxes), _joined(box.high for box in boxes))

    @functools.cached_property
    def options(self) -> np.ndarray:
        """How many each choice has, [num_choices]."""
        parts = (leaf.options for leaf in self.leaves if isinstance(leaf, Discrete))
        return _joined(parts).astype(np.int64)

    @property
    def width(self) -> int:
        return self.bounds.size + len(self.options)

    @functools.cached_property
    def columns(self) -> tuple[slice, ...]:
        """Where each leaf lies in a flat action."""
        ends, columns = {Box: 0, Discrete: self.bounds.size}, []
        for leaf in self.leaves:
            kind = Box if isinstance(leaf, Box) else Discrete
            columns.append(slice(ends[kind], ends[kind] + leaf.size))
            ends[kind] += leaf.size
        return tuple(columns)

    def for_env(self, action: np.ndarray) -> Leaves:
        """The nearest actions that the environment accepts, from flat actions [B, width]."""
        leaves = []
        for leaf, columns in zip(self.leaves, self.columns, strict=True):
            part, dtype = action[:, columns].reshape(len(action), *leaf.shape), leaf.low.dtype
            if isinstance(leaf, Discrete):
                part = part.astype(np.int64) + leaf.low
            else:
                part = np.minimum(np.maximum(part, leaf.low), leaf.high)
                part = part if dtype.kind == "f" else np.rint(part)
            leaves.append(part.astype(dtype, copy=False))
        return tuple(leaves)


@dataclasses.dataclass(frozen=True)
class Spaces:
    observation: Space
    action: ActionSpace
    # Whether the policy also sees what led to each observation.
    previous_action: bool = False
    previous_reward: bool = False

    @property
    def inputs(self) -> tuple[Leaf, ...]:
        """All that a policy sees: the observation's leaves, then those of `feedback`."""
        reward = Box(np.array(-np.inf, np.float32), np.array(np.inf, np.float32))
        return (*self.observation.leaves, *self.feedback(self.action.leaves, reward))

    def feedback(self, action: Iterable[Any], reward: Any) -> tuple[Any, ...]:
        """The inputs that follow the observation's, from the leaves of an action and its reward."""
        return (*action,) * self.previous_action + (reward,) * self.previous_reward

    @functools.cached_property
    def no_action(self) -> Leaves:
        """The previous action at the start of an episode: zero, and none of the options."""
        return tuple(
            np.asarray(leaf.low.astype(np.int64) - 1, leaf.dtype)
            if isinstance(leaf, Discrete)
            else np.zeros(leaf.shape, leaf.dtype)
            for leaf in self.action.leaves
        )

    @property
    def mask(self) -> int | None:
        """Which leaf of an observation says what is legal, if one does."""
        paths = self.observation.paths
        return paths.index((MASK,)) if (MASK,) in paths and len(self.action.options) else None

    def __str__(self) -> str:
        """Equal exactly when the spaces are, so that roles can compare theirs."""
        return f"observations {self.observation}, actions {self.action}"


def _paths(structure: Any) -> Iterator[Path]:
    if isinstance(structure, Leaf):
        yield ()
        return
    keys = sorted(structure) if isinstance(structure, dict) else range(len(structure))
    for key in keys:
        yield from ((key, *path) for path in _paths(structure[key]))


def _fill(structure: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(structure, Leaf):
        return next(leaves)
    if isinstance(structure, dict):
        return {key: _fill(structure[key], leaves) for key in sorted(structure)}
    return tuple([_fill(part, leaves) for part in structure])


def _joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0), *map(np.ravel, arrays)])
