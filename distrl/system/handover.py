"""Objects that the caller of `distrl.train` made, for roles that cannot import them.

They come from the parent process only, and stay pickled until a role needs them: unpickling runs
the user's code, after which the supervisor could not safely fork.
"""

import pickle
from typing import Any

from distrl.errors import FatalError

PICKLES: dict[str, bytes] = {}  # By the value of the setting that stands for each.


def receive(name: str) -> Any:
    """None if nothing was handed over under that name."""
    try:
        return pickle.loads(PICKLES[name]) if name in PICKLES else None
    except Exception as error:
        raise FatalError(f"{name} cannot be rebuilt in another process: {error!r}.") from None
