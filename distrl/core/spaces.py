"""Observation and action spaces, as plain data.

Inside distrl a nested value is a flat tuple of arrays, its *leaves*, and an action is one vector.
"""

import ast
import copy
import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

type Leaves = tuple[np.ndarray, ...]
type Path = tuple[Any, ...]  # Keys and indices.

MASK = "action_mask"  # In Dict observations: a flag per option of each discrete action.
_WIDEST_RANGE = 1e6


class Reading(NamedTuple):
    """How networks take a Box that float32 or its declared bounds would misrepresent.

    Inside distrl its values are (value - origin) / unit. Both are numbers or nested lists. An
    image of uint8 has no origin, and is divided by its unit only in the network.
    """

    origin: Any = None
    unit: Any = None
    # Of an observation: the axes of an image's height and width, or none for plain numbers.
    # None leaves it to the type and shape.
    image_axes: tuple[int, ...] | None = None


type Readings = dict[str, Reading]  # By the leaves' `names`.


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

    def read(self, values: np.ndarray) -> np.ndarray:
        """The environment's values [..., *shape], as sequences hold them."""
        return values.astype(self.dtype, copy=False)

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


@dataclasses.dataclass(frozen=True, eq=False)
class Box(Leaf):
    """Quantities."""

    reading: Reading = dataclasses.field(default_factory=Reading)

    @functools.cached_property
    def conversion(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The origin and the unit of its reading in float64, or None if it is taken as it is."""
        origin, unit, _ = self.reading
        return None if origin is None else (np.array(origin, float), np.array(unit or 1, float))

    @property
    def needs_float64(self) -> bool:
        """Whether rounding the environment's values to float32 would lose what they tell."""
        if self.conversion is None or np.can_cast(self.low.dtype, np.float32):
            return False
        origin, unit = self.conversion
        return self.reading.unit is None or bool((abs(origin) > 1e4 * unit).any())

    def read(self, values: np.ndarray) -> np.ndarray:
        if self.conversion:
            values = (values - self.conversion[0]) / self.conversion[1]
        return values.astype(self.dtype, copy=False)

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

    @property
    def outline(self) -> str:
        """The structure as a Python literal, with each leaf's number in its place."""
        return repr(self.unflatten(range(len(self.leaves))))

    @classmethod
    def from_outline(cls, outline: str, leaves: Iterable[Leaf]) -> Self:
        return cls(_fill(ast.literal_eval(outline), iter(leaves)))

    def with_readings(self, root: str, readings: Readings) -> Self:
        leaves = (
            copy.replace(leaf, reading=readings.get(name, Reading()))
            if isinstance(leaf, Box)
            else leaf
            for name, leaf in zip(self.names(root), self.leaves, strict=True)
        )
        return type(self)(self.unflatten(leaves))

    def names(self, root: str) -> list[str]:
        """A name for each leaf, such as `observation/arm/0`."""
        return ["/".join(map(str, (root, *path))) for path in self.paths]

    def __str__(self) -> str:
        return str(self.unflatten(map(str, self.leaves))).replace("'", "")


class ActionSpace(Space):
    """A flat action is a float32 vector: every Box's numbers, then every choice, counted from 0."""

    @functools.cached_property
    def bounds(self) -> Box:
        """Of a flat action's numbers, [num_numbers]."""
        boxes = [leaf for leaf in self.leaves if isinstance(leaf, Box)]
        ends = [
            (box.read(box.low), box.read(box.high)) if box.conversion else (box.low, box.high)
            for box in boxes
        ]
        return Box(_joined(low for low, _ in ends), _joined(high for _, high in ends))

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
                if isinstance(leaf, Box) and leaf.conversion:
                    part = leaf.conversion[0] + part * leaf.conversion[1]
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

    @property
    def readings(self) -> Readings:
        names = (*self.observation.names("observation"), *self.action.names("action"))
        pairs = zip(names, (*self.observation.leaves, *self.action.leaves), strict=True)
        return {n: x.reading for n, x in pairs if isinstance(x, Box) and x.reading != Reading()}

    def with_readings(self, readings: Mapping[str, Iterable[Any]]) -> "Spaces":
        """Takes `Readings`, also after a trip through JSON."""
        typed = {name: Reading(*fields) for name, fields in readings.items()}
        return copy.replace(
            self,
            observation=self.observation.with_readings("observation", typed),
            action=self.action.with_readings("action", typed),
        )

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


def in_order(keys: Iterable[Any]) -> list[Any]:
    """Sorted, also where some keys are numbers and others text."""
    return sorted(keys, key=lambda key: (isinstance(key, str), isinstance(key, tuple), key))


def _paths(structure: Any) -> Iterator[Path]:
    if isinstance(structure, Leaf):
        yield ()
        return
    keys = in_order(structure) if isinstance(structure, dict) else range(len(structure))
    for key in keys:
        yield from ((key, *path) for path in _paths(structure[key]))


def _fill(structure: Any, leaves: Iterator[Any]) -> Any:
    if not isinstance(structure, dict | tuple | list):
        return next(leaves)
    if isinstance(structure, dict):
        return {key: _fill(structure[key], leaves) for key in in_order(structure)}
    return tuple([_fill(part, leaves) for part in structure])


def _joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0), *map(np.ravel, arrays)])
