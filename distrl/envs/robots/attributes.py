"""Saves and restores an object's attributes as named arrays, and finds those it cannot save.

An array, number or random generator is stored under its path, such as `goals/0`. A dict, list,
tuple, deque, string or None is described under its path plus `#`. A container's entries are stored
under longer paths.
"""

import ast
import collections
import contextlib
import hashlib
import io
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

from distrl.core.environment import Arrays
from distrl.envs import saving

_MAX_ENTRIES = 256  # Larger containers are not saved, because saving runs after every round.
_MAX_PICKLE_BYTES = 2**16  # A larger object is assumed to be constant data.
_SEQUENCES = {"list": list, "tuple": tuple, "deque": collections.deque}


def save(owner: Any) -> Arrays:
    """Returns copies of all attributes of `owner` that can be stored as arrays, by path."""
    return {path: np.array(value) for path, value, is_saved in _entries(owner) if is_saved}


def restore(owner: Any, arrays: Arrays) -> None:
    """Sets the attributes of `owner` to the values that `save` returned."""
    written: set[int] = set()
    for name in dict.fromkeys(path.partition("/")[0].removesuffix("#") for path in arrays):
        setattr(owner, name, _restored(getattr(owner, name, None), name, arrays, written))


def unsaved(owner: Any) -> dict[str, Any]:
    """Returns the attributes of `owner` that `save` cannot store, by path, such as `goals/0`."""
    return {path: value for path, value, is_saved in _entries(owner) if not is_saved}


def fingerprint(value: Any, skipped: tuple[Any, ...]) -> bytes | None:
    """Returns a hash of the pickled `value`, ignoring the objects in `skipped`.

    Returns None if `value` cannot be pickled or is too large.
    """

    class Pickler(pickle.Pickler):
        def persistent_id(self, obj: Any) -> str | None:
            return "skipped" if any(obj is each for each in skipped) else None

    pickler = Pickler(data := io.BytesIO())
    pickler.fast = True  # Without the memo, equal values give equal bytes even if shared.
    with contextlib.suppress(Exception):
        pickler.dump(value)
        if data.tell() <= _MAX_PICKLE_BYTES:
            return hashlib.sha256(data.getvalue()).digest()
    return None


def _entries(owner: Any) -> Iterator[tuple[str, Any, bool]]:
    for name, value in vars(owner).items():
        yield from _walk(value, name)


def _walk(value: Any, path: str) -> Iterator[tuple[str, Any, bool]]:
    """Yields (path, content, whether the content is saved) for everything within `value`.

    `path` is the name of `value` itself, which its entries' paths extend.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        # Read-only arrays are views of the simulator's results.
        if value.flags.writeable and value.size:
            yield path, value, True
    elif isinstance(value, int | float | np.number | np.bool_):
        yield path, value, True
    elif isinstance(value, np.random.Generator):
        yield path, saving.rng_state(value), True
    elif description := _describe(value):
        yield f"{path}#", np.frombuffer(repr(description).encode(), np.uint8), True
        for key in _keys(*description):
            yield from _walk(value[key], f"{path}/{key!r}")
    else:
        yield path, value, False


def _describe(value: Any) -> tuple[str, Any] | None:
    if value is None or type(value) is str:
        return "literal", value
    if isinstance(value, dict) and all(type(key) in (str, int) for key in value):
        return ("dict", list(value)) if len(value) <= _MAX_ENTRIES else None
    if type(value) in _SEQUENCES.values() and len(value) <= _MAX_ENTRIES:
        return type(value).__name__, (len(value), getattr(value, "maxlen", None))
    return None


def _keys(kind: str, details: Any) -> Any:
    return () if kind == "literal" else details if kind == "dict" else range(details[0])


def _restored(old: Any, path: str, arrays: Arrays, written: set[int]) -> Any:
    """Returns the value saved under `path` in `arrays`, to replace the current value `old`.

    Updates `old` in place if possible, as it may be a view. `written` collects the ids of the
    arrays so updated, so that none is overwritten twice.
    """
    if f"{path}#" in arrays:
        return _restored_container(old, path, arrays, written)
    if (array := arrays.get(path)) is None:
        return old
    if isinstance(old, np.random.Generator):
        saving.set_rng_state(array, old)
        return old
    fits = isinstance(old, np.ndarray) and (old.shape, old.dtype) == (array.shape, array.dtype)
    # Two attributes that start as one array may hold different arrays in the checkpoint.
    if fits and old.flags.writeable and id(old) not in written:
        np.copyto(old, array)
        written.add(id(old))
        return old
    return array if array.ndim else array.item()


def _restored_container(old: Any, path: str, arrays: Arrays, written: set[int]) -> Any:
    kind, details = ast.literal_eval(arrays[f"{path}#"].tobytes().decode())
    if kind == "literal":
        return details
    is_alike = isinstance(old, _SEQUENCES.get(kind, dict))
    before = (old if kind == "dict" else dict(enumerate(old))) if is_alike else {}
    entries = {
        key: _restored(before.get(key), f"{path}/{key!r}", arrays, written)
        for key in _keys(kind, details)
    }
    if kind == "tuple":
        return tuple(entries.values())
    if not is_alike:
        old = (
            collections.deque(maxlen=details[1])
            if kind == "deque"
            else _SEQUENCES.get(kind, dict)()
        )
    old.clear()
    if kind == "dict":
        old.update(entries)
    else:
        old.extend(entries.values())
    return old
