"""Observation and action spaces, as plain data.

A *leaf* is one array of a nested observation or action, or the space of that array. Inside distrl
an observation is a flat tuple of its leaves, and an action is one vector of A numbers.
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
    """How networks read a Box whose values float32, or its declared bounds, would misrepresent.

    Inside distrl, a value becomes (value - origin) / unit. The origin and the unit are numbers or
    nested lists. A uint8 image has no origin, and is divided by its unit only in the network.
    """

    origin: Any = None
    unit: Any = None
    # For an observation: the axes of an image's height and width, or () if it is not an image.
    # With None, the dtype and the shape decide.
    image_axes: tuple[int, ...] | None = None


type Readings = dict[str, Reading]  # By leaf name, from `Space.names`.


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """A space of arrays between two inclusive bounds.

    The bounds have the arrays' shape and the environment's own dtype.
    """

    low: np.ndarray
    high: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of this leaf's array for one environment at one step."""
        return self.low.shape

    @property
    def size(self) -> int:
        """The number of elements in an array of `shape`.

        A discrete choice counts as one element, however many options it has.
        """
        return self.low.size

    @property
    def dtype(self) -> np.dtype:
        """The dtype that this leaf's values have in a `SequenceBatch`."""
        return np.dtype(np.uint8 if self.low.dtype == np.uint8 else np.float32)

    def read(self, values: np.ndarray) -> np.ndarray:
        """Converts the environment's values [..., *shape] to what a `SequenceBatch` holds."""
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
    """A leaf of numeric quantities, like gymnasium's Box."""

    reading: Reading = dataclasses.field(default_factory=Reading)

    @functools.cached_property
    def conversion(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The origin and the unit of `reading` in float64, or None if values are not converted."""
        origin, unit, _ = self.reading
        return None if origin is None else (np.array(origin, float), np.array(unit or 1, float))

    @property
    def needs_float64(self) -> bool:
        """Whether rounding the values to float32 before the conversion would lose information."""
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
        """A boolean array of `shape`: whether each element's bounds are less than 1e6 apart."""
        return self.high / 2 - self.low / 2 < _WIDEST_RANGE / 2

    @property
    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Two float32 arrays of `shape`: each element's centre, and half of its range.

        If an element is not `bounded`, or its bounds are equal, its centre is the allowed value
        nearest to 0 and its half range is 1.
        """
        spans, nearest_zero = self.bounded & (self.low < self.high), np.clip(0, self.low, self.high)
        low = np.where(spans, self.low, nearest_zero - 1)
        high = np.where(spans, self.high, nearest_zero + 1)
        return ((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)


class Discrete(Leaf):
    """A leaf in which each element is a choice among consecutive integers.

    Gymnasium's Discrete has the shape (). MultiDiscrete and MultiBinary have other shapes.
    """

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int32)

    @property
    def options(self) -> np.ndarray:
        """An integer array [size] with the number of options of each choice."""
        return np.ravel(self.high.astype(np.int64) - self.low + 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """A leaf, or dicts and tuples of them to any depth. Dicts are read in order of key."""

    structure: Any

    @functools.cached_property
    def paths(self) -> tuple[Path, ...]:
        """For each leaf, the keys and indices that lead to it."""
        return tuple(_paths(self.structure))

    @functools.cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        """The leaves, in the order that `flatten` uses."""
        return self.flatten(self.structure)

    def flatten(self, value: Any) -> tuple[Any, ...]:
        """Returns the leaves of a value of this structure. A missing one raises `LookupError`."""
        leaves = []
        for path in self.paths:
            part = value
            for key in path:
                part = part[key]
            leaves.append(part)
        return tuple(leaves)

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """Returns `leaves` nested in this structure. The inverse of `flatten`."""
        return _fill(self.structure, iter(leaves))

    @property
    def outline(self) -> str:
        """The structure as a Python literal, with each leaf's number in its place."""
        return repr(self.unflatten(range(len(self.leaves))))

    @classmethod
    def from_outline(cls, outline: str, leaves: Iterable[Leaf]) -> Self:
        """Returns the space that nests `leaves` as the text `outline` says. See `outline`."""
        return cls(_fill(ast.literal_eval(outline), iter(leaves)))

    def with_readings(self, root: str, readings: Readings) -> Self:
        """Returns a copy in which each Box has its entry in `readings`, or the default `Reading`.

        The keys of `readings` are those of `names(root)`.
        """
        leaves = (
            copy.replace(leaf, reading=readings.get(name, Reading()))
            if isinstance(leaf, Box)
            else leaf
            for name, leaf in zip(self.names(root), self.leaves, strict=True)
        )
        return type(self)(self.unflatten(leaves))

    def names(self, root: str) -> list[str]:
        """Returns a name for each leaf that starts with `root`, such as `observation/arm/0`."""
        return ["/".join(map(str, (root, *path))) for path in self.paths]

    def __str__(self) -> str:
        return str(self.unflatten(map(str, self.leaves))).replace("'", "")


class ActionSpace(Space):
    """A space whose actions are flattened to float32 vectors [A].

    A flat action holds the numbers of every Box, and then every discrete choice, counted from 0.
    """

    @functools.cached_property
    def bounds(self) -> Box:
        """A one-dimensional Box with the bounds of the continuous numbers in a flat action."""
        boxes = [leaf for leaf in self.leaves if isinstance(leaf, Box)]
        ends = [
            (box.read(box.low), box.read(box.high)) if box.conversion else (box.low, box.high)
            for box in boxes
        ]
        return Box(_joined(low for low, _ in ends), _joined(high for _, high in ends))

    @functools.cached_property
    def options(self) -> np.ndarray:
        """An integer array with the number of options of each discrete choice in a flat action."""
        parts = (leaf.options for leaf in self.leaves if isinstance(leaf, Discrete))
        return _joined(parts).astype(np.int64)

    @property
    def width(self) -> int:
        """A, the length of a flat action."""
        return self.bounds.size + len(self.options)

    @functools.cached_property
    def columns(self) -> tuple[slice, ...]:
        """For each leaf, the slice of a flat action that holds it."""
        ends, columns = {Box: 0, Discrete: self.bounds.size}, []
        for leaf in self.leaves:
            kind = Box if isinstance(leaf, Box) else Discrete
            columns.append(slice(ends[kind], ends[kind] + leaf.size))
            ends[kind] += leaf.size
        return tuple(columns)

    def for_env(self, action: np.ndarray) -> Leaves:
        """Returns the valid actions nearest to the flat `action` [B, A], as an array per leaf."""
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
    """An environment's observation and action spaces, from which the policy's inputs derive."""

    observation: Space
    action: ActionSpace
    # Whether the policy also sees the action and the reward that came before each observation.
    previous_action: bool = False
    previous_reward: bool = False

    @property
    def inputs(self) -> tuple[Leaf, ...]:
        """All that a policy sees: the observation's leaves, then those of `feedback`."""
        reward = Box(np.array(-np.inf, np.float32), np.array(np.inf, np.float32))
        return (*self.observation.leaves, *self.feedback(self.action.leaves, reward))

    @property
    def readings(self) -> Readings:
        """The reading of each Box that does not have the default one, by the leaf's name."""
        names = (*self.observation.names("observation"), *self.action.names("action"))
        pairs = zip(names, (*self.observation.leaves, *self.action.leaves), strict=True)
        return {n: x.reading for n, x in pairs if isinstance(x, Box) and x.reading != Reading()}

    def with_readings(self, readings: Mapping[str, Iterable[Any]]) -> "Spaces":
        """Returns a copy with these `Readings`, which may be plain lists from JSON."""
        typed = {name: Reading(*fields) for name, fields in readings.items()}
        return copy.replace(
            self,
            observation=self.observation.with_readings("observation", typed),
            action=self.action.with_readings("action", typed),
        )

    def feedback(self, action: Iterable[Any], reward: Any) -> tuple[Any, ...]:
        """Returns the policy's extra inputs: the action's leaves and the reward, if enabled."""
        return (*action,) * self.previous_action + (reward,) * self.previous_reward

    @functools.cached_property
    def no_action(self) -> Leaves:
        """The previous action's leaves as an episode starts: 0 for a Box, low - 1 for a choice."""
        return tuple(
            np.asarray(leaf.low.astype(np.int64) - 1, leaf.dtype)
            if isinstance(leaf, Discrete)
            else np.zeros(leaf.shape, leaf.dtype)
            for leaf in self.action.leaves
        )

    @property
    def mask(self) -> int | None:
        """The index of the observation leaf that holds the action mask, or None."""
        paths = self.observation.paths
        return paths.index((MASK,)) if (MASK,) in paths and len(self.action.options) else None

    def __str__(self) -> str:
        """Returns text that is equal exactly when the spaces are, so roles can compare theirs."""
        return f"observations {self.observation}, actions {self.action}"


def in_order(keys: Iterable[Any]) -> list[Any]:
    """Returns the keys sorted, even if they mix numbers, tuples and strings."""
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
