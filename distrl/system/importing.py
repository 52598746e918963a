"""Imports the user's own code by its import path, and detects when that code has been edited."""

import contextlib
import functools
import hashlib
import importlib
import importlib.machinery
import os
import pathlib
import sys
import sysconfig
import traceback
import types
from typing import Any

from distrl.errors import FatalError

_PACKAGE = "distrl"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_SEEN: set[str] = set()
# Maps the name of each user module to its path, and to its digest when it was imported.
_IMPORTED: dict[str, tuple[str, str]] = {}


def import_module(module: str, flag: str) -> types.ModuleType:
    """Imports and returns `module`, searching the working directory last.

    Any failure raises FatalError. `flag` is the setting as the user typed it, for that message.
    """
    if not all(part.isidentifier() for part in module.split(".")):
        raise FatalError(f"{flag}: {module!r} is not the name of a Python module.")
    # Add the working directory only now that the user's code is needed. It may be someone else's
    # run folder, with files of any name.
    if module.partition(".")[0] != _PACKAGE and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        imported = importlib.import_module(module)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise FatalError(
                f"{flag}: no module {module!r} in this folder or on PYTHONPATH."
            ) from None
        raise FatalError(f"Importing {module} failed:\n{user_traceback(error)}") from None
    code_digests()
    return imported


def code_digests() -> dict[str, str]:
    """Returns a digest of the source file of each user module imported so far, by module name.

    A digest is taken once, when this function first sees the module. Installed libraries, distrl
    and the main script are left out.
    """
    for name, module in list(sys.modules.items()):
        if name not in _SEEN:
            _SEEN.add(name)
            path = getattr(module, "__dict__", {}).get("__file__") or ""
            if name.partition(".")[0] not in (
                _PACKAGE,
                "__main__",
                "__mp_main__",
            ) and _is_user_code(path):
                _IMPORTED[name] = (path, _digest(path))
    return {name: digest for name, (_, digest) in list(_IMPORTED.items())}


def location(path: str) -> str | None:
    """Returns the file or folder from which the top package of `module:name` would be imported.

    Returns None if the package is not found. Nothing is imported.
    """
    package, folders = path.partition(":")[0].partition(".")[0], [*sys.path, os.getcwd()]
    spec = importlib.machinery.PathFinder.find_spec(package, folders)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return next(map(os.path.realpath, filter(None, places)), None)


def _is_user_code(path: str) -> bool:
    def is_installed(path: str) -> bool:
        return path.startswith(_STANDARD_LIBRARY) or "-packages/" in path

    return path.endswith(".py") and not (is_installed(path) or is_installed(os.path.realpath(path)))


def differing(ours: dict[str, str], theirs: dict[str, str]) -> str:
    """Returns the modules whose digests differ between two results of `code_digests`.

    The names are joined by commas. A module that is in only one of the results is ignored.
    """
    return ", ".join(sorted(name for name in ours if theirs.get(name, ours[name]) != ours[name]))


def edited_since_import() -> str:
    """Returns the comma-separated user modules whose files have changed since their import."""
    imported = code_digests()
    return differing(imported, {name: _digest(_IMPORTED[name][0]) for name in imported})


def _digest(path: str) -> str:
    with contextlib.suppress(OSError):
        return hashlib.sha256(pathlib.Path(path).read_bytes()).hexdigest()[:16]
    return "unreadable"


def import_object(path: str, flag: str) -> Any:
    """Returns the object at the import path `module:name`. `flag` names the setting in errors."""
    module, _, name = path.partition(":")
    if not name:
        raise FatalError(f"{flag} must be an import path, such as my_module:my_function.")
    try:
        return functools.reduce(getattr, name.split("."), import_module(module, flag))
    except AttributeError:
        raise FatalError(f"{flag}: {module} has no {name!r}.") from None


def import_subclass(named: str | type, base: type, flag: str) -> Any:
    """Returns the class `named`, given as a class or an import path. It must subclass `base`.

    Any other value raises a FatalError in which `flag` names the setting.
    """
    kind = import_object(named, flag) if isinstance(named, str) else named
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise FatalError(f"{flag} must be a subclass of {base.__module__}.{base.__name__}.")
    return kind


def user_traceback(error: BaseException) -> str:
    """Formats the traceback of `error` without the frame that caught it or importlib's frames."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    lines = traceback.format_list([frame for frame in frames if "importlib" not in frame.filename])
    return "".join([*lines, *traceback.format_exception_only(error)]).rstrip()
