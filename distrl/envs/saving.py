"""Converts the state of users' environments to and from named arrays, for checkpoints."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from distrl.core.environment import Arrays
from distrl.errors import FatalError


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    """Returns `arrays` with `prefix` added to each name."""
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """Returns copies of the arrays whose names start with `prefix`, with that prefix removed."""
    return {k.removeprefix(prefix): np.array(v) for k, v in arrays.items() if k.startswith(prefix)}


def can_save(env: Any) -> bool:
    """Returns True if `env` has both `save_state` and `load_state`.

    Only the outermost wrapper counts, because an inner environment would not save a wrapper's
    state.
    """
    return hasattr(env, "save_state") and hasattr(env, "load_state")


def save(envs: Sequence[Any]) -> Arrays:
    """Returns the `save_state()` and `np_random` state of all `envs`, as one dict of arrays.

    Returns {} if the environments cannot be saved.
    """
    if not can_save(envs[0]):
        return {}
    arrays = {}
    for number, env in enumerate(envs):
        state = env.save_state()
        if not isinstance(state, dict):
            raise FatalError(f"save_state() must return a dict, not a {type(state).__name__}.")
        for name, value in state.items():
            arrays[f"env/{number}/{name}"] = array = np.array(value)
            if array.dtype.kind not in "fiub":
                raise FatalError(
                    f"save_state() must return arrays of numbers; {name!r} is not one."
                )
        arrays[f"rng/{number}"] = rng_state(env.unwrapped.np_random)
    return arrays


def restore(envs: Sequence[Any], arrays: Arrays) -> None:
    """Resets each environment, and then loads the state that `save` returned for it."""
    for number, env in enumerate(envs):
        env.reset()  # Much of an environment exists only after its first reset.
        env.load_state(under(f"env/{number}/", arrays))
        set_rng_state(arrays[f"rng/{number}"], env.unwrapped.np_random)


def rng_state(rng: np.random.Generator) -> np.ndarray:
    """Returns a generator's state as JSON in a uint8 array of at least 256 bytes."""
    text = json.dumps(rng.bit_generator.state, default=np.ndarray.tolist)
    return np.frombuffer(text.ljust(256).encode(), np.uint8).copy()


def set_rng_state(array: np.ndarray, rng: np.random.Generator) -> None:
    """Sets `rng` to the state that `rng_state` returned."""
    rng.bit_generator.state = json.loads(array.tobytes())
