"""Reads this process's gymnasium registry, for processes that lack what it registered."""

import copy
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, get_env_id, load_env_creator


def specs_for(name: str) -> dict[str, EnvSpec]:
    """By id. A name without a version stands for every version."""
    return {
        env_id: _self_contained(spec)
        for env_id, spec in gymnasium.registry.items()
        if name in (env_id, get_env_id(spec.namespace, spec.name, None))
    }


def _self_contained(spec: EnvSpec) -> EnvSpec:
    """Another process has another `__main__`."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return copy.replace(spec, entry_point=creator)
    return spec
