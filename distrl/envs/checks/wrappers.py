"""Finds gymnasium wrappers that distrl cannot train with, at any depth of nesting."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector

from distrl.errors import FatalError

_STATISTICS = "obs_rms"  # The attribute used by gymnasium's normalizers and most copies of them.
_WRAP_EACH = "It does not honour a reset of some environments. Wrap each single one instead."
_UNUSABLE = {
    vector.NormalizeReward: _WRAP_EACH,
    vector.RecordEpisodeStatistics: _WRAP_EACH,
    vector.NormalizeObservation: "Remove it: distrl normalizes observations, inside the policy.",
    vector.DictInfoToList: "Remove it: distrl reads the dict.",
}


def refuse_unusable(env: VectorEnv) -> None:
    """Raises `FatalError` if `env` contains a vector wrapper that distrl cannot use."""
    for layer in _layers(env, set()):
        for kind, advice in _UNUSABLE.items():
            if isinstance(layer, kind):
                raise FatalError(f"The vector wrapper {kind.__name__} cannot be used. {advice}")


def normalizer_in(env: Any) -> str | None:
    """Returns the name of a wrapper that normalizes observations by running statistics, or None."""
    for layer in _layers(env, set()):
        if _STATISTICS in vars(layer) and getattr(layer, "update_running_mean", True):
            return type(layer).__name__
        flag = "update_running_mean"
        in_workers = isinstance(layer, AsyncVectorEnv) and all(layer.call("has_wrapper_attr", flag))
        if (
            in_workers
            and all(layer.call("has_wrapper_attr", _STATISTICS))
            and any(layer.call(flag))
        ):
            return "NormalizeObservation"
    return None


def refusal_message(wrapper: str, env_name: str) -> str:
    """Returns the message that explains why the normalizing `wrapper` must be removed."""
    return (
        f"{env_name} is wrapped in {wrapper}, whose running statistics would be left out of the "
        "export. Remove it: distrl normalizes observations itself, inside the policy."
    )


def _layers(env: Any, seen: set[int]) -> Iterator[Any]:
    """Yields `env` and, recursively, each environment in its attributes, lists and tuples.

    `seen` collects the `id` of each one, so that none is yielded twice.
    """
    if id(env) not in seen:
        seen.add(id(env))
        yield env
        for value in vars(env).values():
            for each in value if isinstance(value, list | tuple) else [value]:
                if isinstance(each, gymnasium.Env | VectorEnv):
                    yield from _layers(each, seen)
