"""Keeps a run folder from running code that the user did not name.

A config may name modules to import, and the folder may have come from anyone. So the user must give
each such setting on the command line, now or in an earlier command. Marker files in the user's
state folder record the values that were given earlier.
"""

import contextlib
import hashlib
import json
import os
import pathlib
import re
from collections.abc import Collection, Iterator
from typing import Any

import platformdirs

from distrl.config import settings
from distrl.errors import FatalError
from distrl.system import importing

# Maps each setting that can name code or a host to the settings that hold its arguments.
_ARGUMENTS = {
    "env_name": ("env_kwargs", "eval_env_kwargs"),
    "algorithm": ("algorithm_kwargs",),
    "torso": (),
    "tpu": (),
}
_IMPORT_PATH = re.compile(r"\s*[\w.]+:[^\W\d].*", re.DOTALL)
_FILES = ("warmstart_path", "initializer")


def require_named(values: dict[str, Any], given: Collection[str], source: str) -> None:
    """Raises FatalError if a setting names code or a TPU that the user has never named.

    `values` holds the settings in force, and `given` the names of those on the command line.
    `source` says where the others came from, for the error message.
    """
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
        arguments = {
            x: values[x] for name in unnamed for x in _ARGUMENTS.get(name, ()) if values.get(x)
        }
        raise FatalError(
            f"{source} names code that you have not named yourself on this machine, so it was not "
            f"run. If you trust it, add {settings.as_typed(unnamed)}."
            + (f" It will be called with {settings.as_typed(arguments)}." if arguments else "")
        )


def remember(values: dict[str, Any]) -> None:
    """Records that the user trusts the code and the TPU that the settings `values` name.

    If the state folder cannot be written, the user must name them in every command.
    """
    for _, mark in _marks(values):
        with contextlib.suppress(OSError):
            mark.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            mark.touch()


def _marks(values: dict[str, Any]) -> Iterator[tuple[str, pathlib.Path]]:
    """Yields the name and the marker file's path for each setting that names code or a TPU."""
    # The flags of a user's algorithm may name code too.
    others = {
        name: ()
        for name, value in values.items()
        if isinstance(value, str) and name not in _FILES and _IMPORT_PATH.fullmatch(value)
    }
    for name, arguments in (others | _ARGUMENTS).items():
        value = values.get(name) or ""
        if ":" in value or (name == "tpu" and value not in ("", "local")):
            # Include the module's location: someone else's folder may hold one of the same name.
            named = [name, value, importing.location(value), *map(values.get, arguments)]
            text = json.dumps(named, sort_keys=True)
            digest = hashlib.sha256(text.encode()).hexdigest()
            yield name, platformdirs.user_state_path("distrl") / "named" / digest
