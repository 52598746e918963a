"""Finds the user's own code by its import path."""

import functools
import importlib
import traceback
import types
from typing import Any

from distrl.core.errors import FatalError


def import_module(module: str, flag: str) -> types.ModuleType:
    """`flag` is the setting that names it, as typed, for errors."""
    if not all(part.isidentifier() for part in module.split(".")):
        raise FatalError(f"{flag}: {module!r} is not the name of a Python module.")
    try:
        return importlib.import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise FatalError(
                f"{flag}: no module {module!r} in this folder or on PYTHONPATH."
            ) from None
        raise FatalError(f"Importing {module} failed:\n{user_traceback(error)}") from None


def import_object(path: str, flag: str) -> Any:
    """What `module:name` stands for."""
    module, _, name = path.partition(":")
    if not name:
        raise FatalError(f"{flag} must be an import path, such as my_module:my_function.")
    try:
        return functools.reduce(getattr, name.split("."), import_module(module, flag))
    except AttributeError:
        raise FatalError(f"{flag}: {module} has no {name!r}.") from None


def user_traceback(error: BaseException) -> str:
    """From where the function that caught `error` called out, without Python's import machinery."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    lines = traceback.format_list([frame for frame in frames if "importlib" not in frame.filename])
    return "".join([*lines, *traceback.format_exception_only(error)]).rstrip()
