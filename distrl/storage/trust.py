"""Keeps a run folder from running code that the user did not name.

A config may name modules to import, and the folder may have come from anyone. So each such setting
must be on the command line, or have been there before: the user's state folder remembers those.
"""

import contextlib
import hashlib
import json
import os
import pathlib
from collections.abc import Collection, Iterator
from typing import Any

import platformdirs

from distrl.config import settings
from distrl.errors import FatalError
from distrl.system import importing

# The settings that can name code or a host, and those that hold its arguments.
_ARGUMENTS = {
    "env_name": ("env_kwargs", "eval_env_kwargs"),
    "algorithm": ("algorithm_kwargs",),
    "torso": (),
    "tpu": (),
}


def require_named(values: dict[str, Any], given: Collection[str], source: str) -> None:
    """`values` are the settings in force. Those not `given` come from `source`."""
    unnamed = {
        name: values[name]
        for name, mark in _marks(values)
        if name not in given and not os.path.exists(mark)
    }
    for name, value in unnamed.items():
        if name != "tpu" and not importing.location(value):
            raise FatalError(
                f"{source} names --{name}={value}, whose module is neither in this folder nor on "
                "PYTHONPATH."
            )
    if unnamed:
        arguments = {x: values[x] for name in unnamed for x in _ARGUMENTS[name] if values.get(x)}
        raise FatalError(
            f"{source} names code that you have not named yourself on this machine, so it was not "
            f"run. If you trust it, add {settings.as_typed(unnamed)}."
            + (f" It will be called with {settings.as_typed(arguments)}." if arguments else "")
        )


def remember(values: dict[str, Any]) -> None:
    """Notes that the user has named these. With no home folder, they must name them each time."""
    for _, mark in _marks(values):
        with contextlib.suppress(OSError):
            mark.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            mark.touch()


def _marks(values: dict[str, Any]) -> Iterator[tuple[str, pathlib.Path]]:
    """For each setting that names something: the file that says that the user has named it."""
    for name, arguments in _ARGUMENTS.items():
        value = values.get(name) or ""
        if ":" in value or (name == "tpu" and value not in ("", "local")):
            # A received folder may hold a module with the same name as one of the user's.
            named = [name, value, importing.location(value), *map(values.get, arguments)]
            text = json.dumps(named, sort_keys=True)
            digest = hashlib.sha256(text.encode()).hexdigest()
            yield name, platformdirs.user_state_path("distrl") / "named" / digest
