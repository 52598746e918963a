"""Implements `distrl.load_policy`, and the `Policy` that it returns."""

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from distrl.core.spaces import MASK, Leaf, Leaves, in_order
from distrl.errors import FatalError
from distrl.storage.files import open_folder
from distrl.storage.records import EXPORTS

if TYPE_CHECKING:
    from distrl.export.saved import LoadedPolicy


def load_policy(
    path: str | os.PathLike[str], policy: Literal["greedy", "best", "collect"] | None = None
) -> "Policy":
    """Loads a policy from the run folder or the SavedModel folder at `path`.

    In a run folder, `policy` chooses the export. The default is the latest greedy policy.
    """
    if policy not in (None, *EXPORTS):
        raise FatalError(f"policy must be one of {', '.join(EXPORTS)}, not {policy!r}.")
    from distrl.export import saved  # Here, since it loads TensorFlow.

    folder = open_folder(os.fspath(path))
    return Policy(saved.LoadedPolicy(folder, saved.locate(folder, policy)))


class Policy:
    """A trained policy, from `load_policy`. It remembers the episode so far, until `reset`."""

    _first: np.ndarray  # Which rows of the batch are at the start of an episode.
    _state: Leaves

    def __init__(self, loaded: "LoadedPolicy") -> None:
        self._loaded = loaded
        self._names = loaded.observation.names("observation")
        self._choices = list(_choices(loaded))
        self._remembers = bool(loaded.state.leaves or loaded.uses_reward)
        self.reset()

    @property
    def uses_reward(self) -> bool:
        """Whether every call but an episode's first needs the last reward."""
        return self._loaded.uses_reward

    def __call__(self, observation: Any, reward: ArrayLike | None = None) -> Any:
        """Returns the action for a raw observation, or the actions for a batch [B, ...] of them.

        `reward` is what the previous action earned: a number, or [B] for a batch. Raises
        `DistrlError` if an argument has the wrong structure, shape or values.
        """
        loaded, space = self._loaded, self._loaded.observation
        parts = _parts(space.structure, observation, "observation")
        arrays = list(map(_array, parts, space.leaves, self._names))
        batch = self._batch_shape(arrays)
        for index, low, high in self._choices:
            if (outside := (arrays[index] < low) | (arrays[index] > high)).any():
                found = arrays[index][outside][0]
                raise FatalError(f"{self._names[index]} holds {found}, which its space lacks.")
        count = batch[0] if batch else 1
        if count != len(self._first):
            if self._remembers and not self._first.all():
                raise FatalError(
                    f"The policy remembers a batch of {len(self._first)}, and got one of {count}. "
                    "Call reset() first."
                )
            self._first, self._state = np.ones(count, bool), loaded.initial_state(count)
        inputs = arrays if batch else [array[None] for array in arrays]
        action, self._state = loaded.step(
            inputs, self._rewards(reward, count), self._first, self._state
        )
        self._first[:] = False
        return loaded.action.unflatten(action if batch else map(_single, action))

    def reset(self, ended: ArrayLike | None = None) -> None:
        """Starts a new episode in the whole batch, or where the booleans `ended` [B] are true."""
        if ended is None:
            self._first, self._state = np.ones(0, bool), self._loaded.initial_state(0)
        elif len(self._first):
            flags = np.atleast_1d(ended)
            if flags.dtype != bool or flags.shape != self._first.shape:
                raise FatalError(f"ended must be {len(self._first)} booleans, not {ended!r}.")
            self._first |= flags

    def __repr__(self) -> str:
        return f"<distrl.Policy from {self._loaded.path}>"

    def _batch_shape(self, arrays: list[np.ndarray]) -> tuple[int, ...]:
        leaves = self._loaded.observation.leaves
        batch = arrays[0].shape[:1] if arrays[0].ndim > len(leaves[0].shape) else ()
        for array, leaf, name in zip(arrays, leaves, self._names, strict=True):
            if array.shape != (*batch, *leaf.shape):
                raise FatalError(
                    f"{name} has the shape {array.shape}. It must be {leaf.shape}, or that after "
                    "a batch axis which the whole observation shares."
                )
        return batch

    def _rewards(self, reward: ArrayLike | None, count: int) -> np.ndarray:
        if not self.uses_reward or self._first.all():
            return np.zeros(count, np.float32)
        if reward is None:
            raise FatalError(
                "This policy sees the last reward: call policy(observation, reward), or "
                "policy.reset() if a new episode has begun."
            )
        rewards = np.ravel(reward)
        if rewards.dtype.kind not in "biuf" or len(rewards) != count:
            raise FatalError(f"reward must be one number for each observation, not {reward!r}.")
        if not np.isfinite(rewards).all():
            raise FatalError(f"reward must be finite, not {reward!r}.")
        return rewards


def _choices(loaded: "LoadedPolicy") -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yields the index and the bounds of each discrete leaf of the observation.

    The export gives such a leaf's range as lists, and a Box's as two plain numbers or None.
    """
    space = loaded.observation
    for index, bounds in enumerate(loaded.description.get("ranges", ())):
        if bounds and isinstance(bounds[0], list) and space.paths[index] != (MASK,):
            low, high = np.reshape(bounds, (2, *space.leaves[index].shape))
            yield index, low, high


def _parts(structure: Any, value: Any, name: str) -> Iterator[Any]:
    """Yields the leaves of `value` like `Space.flatten`. An error names a part that differs."""
    if isinstance(structure, Leaf):
        yield value
    elif isinstance(structure, dict):
        if not isinstance(value, Mapping) or value.keys() != structure.keys():
            raise _unlike(name, f"a dict of {in_order(structure)}", value)
        for key in in_order(structure):
            yield from _parts(structure[key], value[key], f"{name}/{key}")
    elif not isinstance(value, tuple | list) or len(value) != len(structure):
        raise _unlike(name, f"a tuple of {len(structure)}", value)
    else:
        for index, part in enumerate(structure):
            yield from _parts(part, value[index], f"{name}/{index}")


def _array(value: Any, leaf: Leaf, name: str) -> np.ndarray:
    try:
        given = np.asarray(value)
    except ValueError:  # Ragged, such as the pair that an environment's reset() returns.
        given = np.asarray(None)
    if given.dtype.kind not in "biuf":
        raise _unlike(name, f"numbers of the shape {leaf.shape}", value)
    array = given.astype(leaf.low.dtype, copy=False)
    if array.dtype.kind == "f":
        if np.count_nonzero(np.isfinite(array)) != array.size:
            raise FatalError(f"{name} holds a NaN or an infinity.")
    elif array is not given and (changed := array != given).any():
        raise FatalError(f"{name} holds {given[changed][0]}, which is no {array.dtype}.")
    return array


def _unlike(name: str, expected: str, value: Any) -> FatalError:
    found = type(value).__name__
    if isinstance(value, Mapping | tuple | list):
        found += f" of {list(value) if isinstance(value, Mapping) else len(value)}"
    return FatalError(f"{name} must be {expected}. Found: {found}.")


def _single(part: np.ndarray) -> Any:
    """Removes the batch axis from one leaf of an action.

    An integer action becomes a scalar, which environments may use as a key. A float stays an array.
    """
    return part[0, ...] if part.dtype.kind == "f" else part[0]
