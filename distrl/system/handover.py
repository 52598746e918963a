"""Passes objects from the caller of `distrl.train` to roles that cannot import them.

The objects come only from the parent process. They stay pickled until a role needs them, because
unpickling runs the user's code, after which the supervisor could not safely fork.
"""

import pickle
from typing import Any

from distrl.errors import FatalError

PICKLES: dict[str, bytes] = {}  # Keyed by the setting's value, such as "distrl.caller:make_env".


def receive(name: str) -> Any:
    """Returns the unpickled object that was handed over as `name`, or None if there is none."""
    try:
        return pickle.loads(PICKLES[name]) if name in PICKLES else None
    except Exception as error:
        raise FatalError(f"{name} cannot be rebuilt in another process: {error!r}.") from None
