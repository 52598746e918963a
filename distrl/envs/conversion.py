"""Converts gymnasium's spaces, observations and infos into distrl's spaces and arrays."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from distrl.core.environment import Arrays
from distrl.core.spaces import ActionSpace, Box, Discrete, Leaf, Leaves, Path, Space, Spaces
from distrl.errors import FatalError

_NUMBERS = (float, int, np.number, np.bool_, numbers.Real)  # Fastest checks first.
OLD_STEP = (
    "step() must return (observation, reward, terminated, truncated, info). Four values are the "
    "old gym API: port the environment to gymnasium."
)


def spaces_of(observation: Any, action: Any) -> Spaces:
    """Converts gymnasium's observation and action spaces. Raises if either is unsupported."""
    return Spaces(
        Space(_structure(observation, "observation")), ActionSpace(_structure(action, "action"))
    )


def _structure(space: Any, name: str) -> Any:
    if isinstance(space, gym.Box):
        return Box(space.low, space.high)
    if isinstance(space, gym.Discrete | gym.MultiDiscrete):
        low = np.asarray(space.start, space.dtype)
        count = space.n if isinstance(space, gym.Discrete) else space.nvec
        return Discrete(low, np.asarray(low + (count - 1), space.dtype))
    if isinstance(space, gym.MultiBinary):
        return Discrete(np.zeros(space.shape, space.dtype), np.ones(space.shape, space.dtype))
    if isinstance(space, gym.Dict | gym.Tuple) and not space.spaces:
        raise FatalError(f"The space of {name} is an empty {type(space).__name__}.")
    if isinstance(space, gym.Dict):
        return {_plain(key, name): _structure(x, f"{name}/{key}") for key, x in space.items()}
    if isinstance(space, gym.Tuple):
        return tuple(_structure(part, f"{name}/{i}") for i, part in enumerate(space))
    raise FatalError(
        f"The space of {name} is {type(space).__name__}. Supported are gymnasium's Box, Discrete, "
        "MultiDiscrete and MultiBinary, and Dicts and Tuples of them."
    )


def _plain(key: Any, name: str) -> Any:
    """Returns a Dict key as a plain str, int or tuple, which an export can store as text.

    `name` identifies the Dict space in the error for any other type of key.
    """
    if isinstance(key, tuple):
        return tuple(_plain(part, name) for part in key)
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, numbers.Integral):
        return int(key)
    raise FatalError(
        f"The space of {name} has the key {key!r}. Keys must be text, whole numbers or tuples of "
        "those, which an export can hold."
    )


def inferred_space(observation: Any, count: int) -> gym.Space:
    """Returns a gymnasium space for one row of `observation`, a batch from `count` environments.

    Each array becomes a Box of its shape and dtype. Floats are unbounded, and integers and booleans
    span their dtype's whole range.
    """
    if isinstance(observation, dict):
        return gym.Dict([(key, inferred_space(part, count)) for key, part in observation.items()])
    if isinstance(observation, tuple):
        return gym.Tuple([inferred_space(part, count) for part in observation])
    array = np.asarray(observation)
    if array.shape[:1] != (count,):
        raise FatalError(
            f"observation() must return one row for each environment. For {count} it returned the "
            f"shape {array.shape}."
        )
    if array.dtype.kind == "f":
        return gym.Box(-np.inf, np.inf, array.shape[1:], array.dtype.type)
    limits = (
        (0, 1) if array.dtype == bool else (np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
    )
    return gym.Box(*limits, array.shape[1:], array.dtype.type)


def reset(env: Any, **arguments: Any) -> tuple[Any, Any]:
    """Returns `env.reset(**arguments)`. Raises `FatalError` if `env` has the old gym API."""
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        if "reset() got an unexpected keyword argument" not in str(error):
            raise
        raise FatalError(
            "reset() must take the keyword arguments seed and options. Without them it is the old "
            "gym API: port the environment to gymnasium."
        ) from None
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise FatalError(
            "reset() must return (observation, info). The observation alone is the old gym API: "
            "port the environment to gymnasium."
        )
    return result


def column(value: Any, count: int, dtype: type, name: str) -> np.ndarray:
    """Returns `value` as a new `dtype` array with one entry for each of `count` environments.

    A scalar is repeated. Any other shape raises a `FatalError` that calls the value `name`.
    """
    array: np.ndarray = np.array(value, dtype)
    if array.shape == (count,):
        return array
    if array.ndim:
        raise FatalError(
            f"{name} must be one number for each of {count} environments, but has the shape "
            f"{array.shape}."
        )
    return array.repeat(count)


def stacked(space: Space, observations: Sequence[Any]) -> Leaves:
    """Stacks the observations of B environments into a new array [B, ...] per part of `space`."""
    pairs = zip(space.paths, space.leaves, strict=True)
    return tuple([stacked_leaf(path, leaf, observations) for path, leaf in pairs])


def stacked_leaf(path: Path, leaf: Leaf, observations: Sequence[Any]) -> np.ndarray:
    """Stacks one part of B observations, found by the keys in `path`, into an array [B, ...].

    Raises `FatalError` unless the part is numeric and has the shape of its space, `leaf`.
    """
    parts = observations
    try:
        for key in path:
            parts = [part[key] for part in parts]
    except (LookupError, TypeError):
        raise _missing(path) from None
    try:
        array = np.array(parts)
    except ValueError:
        raise _misfit(path, leaf.shape, parts) from None
    if array.shape[1:] != leaf.shape or array.dtype.kind not in "fiub":
        raise _misfit(path, leaf.shape, parts)
    return array


def copied(space: Space, observation: Any, count: int) -> Leaves:
    """Copies the batched observation of `count` environments, and checks it against `space`.

    Returns one array [count, ...] for each part of the space.
    """
    leaves = []
    for path, leaf in zip(space.paths, space.leaves, strict=True):
        part = observation
        try:
            for key in path:
                part = part[key]
        except (LookupError, TypeError):
            raise _missing(path) from None
        array = np.array(part, order="C")
        if array.shape != (count, *leaf.shape) or array.dtype.kind not in "fiub":
            raise _misfit(path, (count, *leaf.shape), [part])
        leaves.append(array)
    return tuple(leaves)


def _missing(path: Path) -> FatalError:
    return FatalError(f"The environment returned no {_name(path)}, which its space has.")


def _misfit(path: Path, shape: tuple[int, ...], parts: Sequence[Any]) -> FatalError:
    for part in parts:
        try:
            array = np.asarray(part)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "fiub":
            return FatalError(
                f"The environment returned a {type(part).__name__} as {_name(path)}, where its "
                f"space has numbers of shape {shape}."
            )
        if array.shape != shape:
            break
    return FatalError(
        f"The environment returned an {_name(path)} of shape {array.shape}, but its observation "
        f"space has shape {shape}."
    )


def _name(path: Path) -> str:
    return "/".join(map(str, ("observation", *path)))


def numeric_info(infos: Sequence[Any]) -> Arrays:
    """Returns the scalars in B environments' infos as arrays [B], with NaN for missing ones."""
    columns: dict[str, list[Any]] = {}
    for row, info in enumerate(infos):
        if info and isinstance(info, dict):
            _gather(info, "", row, len(infos), columns)
    return {key: np.array(entry, np.float64) for key, entry in columns.items()}


def _gather(info: Any, prefix: str, row: int, count: int, columns: dict[str, list[Any]]) -> None:
    for key, value in info.items():
        if isinstance(value, _NUMBERS) or (type(value) is np.ndarray and _is_number(value, ())):
            name = f"{prefix}{key}"
            if name not in columns:
                columns[name] = [np.nan] * count
            columns[name][row] = value
        elif isinstance(value, dict):
            _gather(value, f"{prefix}{key}/", row, count, columns)


def robots_info(info: Mapping[Any, Any], count: int, prefix: str = "") -> Arrays:
    """Returns the numbers in a `BatchedTask`'s `info` by name, with other values dropped.

    Each is an array over the `count` environments. A name is `prefix` plus the keys, joined by "/".
    """
    columns: Arrays = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            columns |= robots_info(value, count, f"{prefix}{key}/")
        elif np.asarray(value).dtype.kind in "fiub":
            columns[f"{prefix}{key}"] = column(value, count, np.float64, f"{prefix}{key}")
    return columns


def batched_info(info: Mapping[Any, Any], count: int, prefix: str = "") -> Iterator[Any]:
    """Yields (name, array [count]) for each numeric entry of a vector environment's info.

    Gymnasium's mask `info["_key"]` marks the environments that reported `key`. The rest get NaN.
    `count` is the number of environments. A name is `prefix` plus the keys, joined by "/".
    """
    for key, value in info.items():
        if key in ("final_obs", "final_info"):
            continue
        if getattr(value, "dtype", None) == np.dtype(object) and np.bool_ in map(type, value.flat):
            value = np.array([np.nan if each is None else each for each in value], np.float64)
        if isinstance(value, dict):
            yield from batched_info(value, count, f"{prefix}{key}/")
        elif isinstance(value, np.ndarray) and _is_number(value, (count,)) and str(key)[:1] != "_":
            given = info.get(f"_{key}")
            entry = value.astype(np.float64) if given is None else np.where(given, value, np.nan)
            yield f"{prefix}{key}", entry


def _is_number(array: np.ndarray, shape: tuple[int, ...]) -> bool:
    return array.shape == shape and array.dtype.kind in "fiub"
