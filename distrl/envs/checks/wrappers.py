"""Finds the wrappers that cannot be trained through, however deep they lie."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector

from distrl.errors import FatalError

_STATISTICS = "obs_rms"  # What gymnasium's normalizers, and most copies of them, keep theirs in.
_WRAP_EACH = "It does not honour a reset of some environments. Wrap each single one instead."
_UNUSABLE = {
    vector.NormalizeReward: _WRAP_EACH,
    vector.RecordEpisodeStatistics: _WRAP_EACH,
    vector.NormalizeObservation: "Remove it: distrl normalizes observations, inside the policy.",
    vector.DictInfoToList: "Remove it: distrl reads the dict.",
}


def refuse_unusable(env: VectorEnv) -> None:
    for layer in _layers(env, set()):
        for kind, advice in _UNUSABLE.items():
            if isinstance(layer, kind):
                raise FatalError(f"The vector wrapper {kind.__name__} cannot be used. {advice}")


def normalizer_in(env: Any) -> str | None:
    """The name of a wrapper that changes observations by statistics that it keeps updating."""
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


def objection_to(wrapper: str, env_name: str) -> str:
    return (
        f"{env_name} is wrapped in {wrapper}, whose running statistics would be left out of the "
        "export. Remove it: distrl normalizes observations itself, inside the policy."
    )


def _layers(env: Any, seen: set[int]) -> Iterator[Any]:
    """`env`, and every environment that it holds as an attribute or in a list."""
    if id(env) not in seen:
        seen.add(id(env))
        yield env
        for value in vars(env).values():
            for each in value if isinstance(value, list | tuple) else [value]:
                if isinstance(each, gymnasium.Env | VectorEnv):
                    yield from _layers(each, seen)
