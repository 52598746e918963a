"""Turns the config of `distrl.train` into the flags of `distrl train`, which then checks them."""

import functools
import json
import os
import pkgutil
import re
import reprlib
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import cloudpickle

from distrl.config.algorithm_spec import AlgorithmSpec
from distrl.errors import FatalError


class Request(NamedTuple):
    """The flags for `distrl train`, and the pickled objects that some of their values name."""

    flags: list[str]
    pickles: dict[str, bytes]  # See `system.handover`.


def from_config(config: Mapping[str, object]) -> Request:
    """Returns the request for `config`. Raises `FatalError` for a value that cannot be sent."""
    if not isinstance(config, Mapping):
        raise FatalError(f"config must be a dict of settings, not {reprlib.repr(config)}.")
    if config.get("root_dir") is None:
        raise FatalError("config needs a root_dir, the run folder.")
    request = Request([], {})
    for name, value in config.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise FatalError(f"{name!r} is not the name of a setting. They look like 'num_envs'.")
        if isinstance(value, AlgorithmSpec):
            path = f"distrl.caller:{re.sub(r'\W', '_', value.name)}_SPEC"
            request.pickles[path], value = _pickled(name, value), path
        elif callable(value):
            value = _import_path(name, value, request.pickles)
        elif name == "env_name" and isinstance(value, str) and "gymnasium" in sys.modules:
            from distrl.envs import registered  # Only a caller that has gymnasium can register.

            if specs := registered.specs_for(value):
                request.pickles[value] = _pickled(name, specs)
        try:
            request.flags.append(f"--{name}={_as_typed(value)}")
        except (TypeError, ValueError) as error:
            raise FatalError(f"{name} cannot be {reprlib.repr(value)}: {error}.") from None
    return request


def _as_typed(value: object) -> str:
    plain = json.loads(json.dumps(value, default=_plain))
    if isinstance(plain, list):
        return ",".join(map(_as_typed, plain))
    if isinstance(plain, float) and plain.is_integer():
        return str(int(plain))
    return str(plain) if plain is None or isinstance(plain, str) else json.dumps(plain)


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays.
        return value.tolist()
    raise TypeError(f"a setting holds numbers, text, lists and dicts, not {type(value).__name__}")


def _import_path(setting: str, value: Any, pickles: dict[str, bytes]) -> str:
    """Returns the import path of a function or class.

    One that cannot be imported is added to `pickles`, under a `distrl.caller` path that is the same
    in every call, so that the run can resume.
    """
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "<none>")
    if module in sys.modules and module != "__main__" and "<" not in name:
        try:
            if pkgutil.resolve_name(f"{module}:{name}") is value:
                return f"{module}:{name}"
        except AttributeError:
            pass
    named = value.func if isinstance(value, functools.partial) else value
    name = getattr(named, "__name__", type(named).__name__)
    path = f"distrl.caller:{name if name.isidentifier() else setting}"
    pickles[path] = _pickled(setting, value)
    return path


def _pickled(setting: str, value: object) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise FatalError(
            f"{setting} cannot be sent to the run's processes: {error}. Have it make that object "
            "itself, or define it in a module."
        ) from None
