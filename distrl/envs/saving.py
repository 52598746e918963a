"""Turns the state of users' environments into plain arrays, and back."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from distrl.core.environment import Arrays
from distrl.errors import FatalError


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {k.removeprefix(prefix): np.array(v) for k, v in arrays.items() if k.startswith(prefix)}


def can_save(env: Any) -> bool:
    """Asked of the outermost wrapper alone, since any wrapper may have state."""
    return hasattr(env, "save_state") and hasattr(env, "load_state")


def save(envs: Sequence[Any]) -> Arrays:
    """What gymnasium environments say of their state, and their `np_random`. Empty if nothing."""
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
    for number, env in enumerate(envs):
        env.reset()  # Much of an environment exists only after its first reset.
        env.load_state(under(f"env/{number}/", arrays))
        set_rng_state(arrays[f"rng/{number}"], env.unwrapped.np_random)


def rng_state(rng: np.random.Generator) -> np.ndarray:
    text = json.dumps(rng.bit_generator.state, default=np.ndarray.tolist)
    return np.frombuffer(text.ljust(256).encode(), np.uint8).copy()


def set_rng_state(array: np.ndarray, rng: np.random.Generator) -> None:
    rng.bit_generator.state = json.loads(array.tobytes())
