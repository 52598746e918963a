"""Resolves import paths like `distrl.caller:f` to objects that were passed to `distrl.train`.

Functions and classes from a script or a notebook cannot be imported, so they get such a path.
"""

from typing import Any

from distrl.errors import FatalError
from distrl.system import handover


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if (found := handover.receive(f"{__name__}:{name}")) is None:
        raise FatalError(
            f"This run uses {name}, which exists only in the script or notebook that passed it to "
            "distrl.train. Pass it there again. Commands can use only what a module defines."
        )
    return found
