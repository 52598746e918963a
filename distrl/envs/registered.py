"""Reads specs from this process's gymnasium registry, to pass them on to child processes."""

import copy
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, get_env_id, load_env_creator


def specs_for(name: str) -> dict[str, EnvSpec]:
    """Returns the specs that match `name`, by id. A name with no version matches all versions."""
    return {
        env_id: _self_contained(spec)
        for env_id, spec in gymnasium.registry.items()
        if name in (env_id, get_env_id(spec.namespace, spec.name, None))
    }


def _self_contained(spec: EnvSpec) -> EnvSpec:
    """Replaces a "__main__:name" entry point by its object, as `__main__` differs by process."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return copy.replace(spec, entry_point=creator)
    return spec
