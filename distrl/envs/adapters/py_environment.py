"""Presents a TF-Agents `PyEnvironment` as a gymnasium environment."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from distrl.envs import saving
from distrl.envs.adapters import masks
from distrl.errors import FatalError


def is_py_environment(env: Any) -> bool:
    """Returns True if `env` is a TF-Agents `PyEnvironment`, without importing TF-Agents."""
    # If `env` is a PyEnvironment, its module has already been imported.
    module = sys.modules.get("tf_agents.environments.py_environment")
    return module is not None and isinstance(env, module.PyEnvironment)


def adapted(env: Any) -> gymnasium.Env:
    """Wraps a `PyEnvironment` as a gymnasium `Env`. Raises `FatalError` if it is batched."""
    if env.batched:
        raise FatalError(
            f"{type(env).__name__} is a batched PyEnvironment, whose members cannot be reset one "
            "by one. Return a single environment; distrl makes as many as it needs."
        )
    if type(env) is sys.modules["tf_agents.environments.wrappers"].TimeLimit:
        return gymnasium.wrappers.TimeLimit(_Adapter(env.wrapped_env()), int(env.duration))
    return _Adapter(env)


class _Adapter(gymnasium.Env):
    def __init__(self, env: Any) -> None:
        self._env, self._action_spec = env, env.action_spec()
        self.observation_space = _space(env.observation_spec(), choices=False)
        self.action_space = _space(self._action_spec, choices=True)
        self.metadata = {"render_fps": getattr(env, "metadata", {}).get("render_fps")}
        # Check the class: TF-Agents' wrappers forward `save_state`, which omits their own state.
        if saving.can_save(type(env)):
            self.save_state, self.load_state = env.save_state, env.load_state
        if hasattr(env, masks.METHOD):
            self.action_masks = env.action_masks

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        if seed is not None:
            with contextlib.suppress(NotImplementedError):
                self._env.seed(seed)
        return self._env.reset().observation, self._info()

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        step = self._env.step(_shaped_like(self._action_spec, action))
        last = bool(step.is_last())
        terminated = last and not np.any(step.discount)
        return step.observation, step.reward, terminated, last and not terminated, self._info()

    def render(self) -> Any:
        with contextlib.suppress(NotImplementedError):
            return self._env.render("rgb_array")

    def close(self) -> None:
        self._env.close()

    def _info(self) -> dict:
        try:
            info = self._env.get_info()
        except NotImplementedError:
            return {}
        return info if isinstance(info, dict) else {}


def _space(spec: Any, choices: bool) -> gymnasium.Space:
    """Converts a TF-Agents spec to a gymnasium space.

    As in TF-Agents, integers are discrete choices in actions (`choices=True`) and quantities in
    observations.
    """
    if isinstance(spec, Mapping):
        return spaces.Dict({key: _space(part, choices) for key, part in spec.items()})
    if isinstance(spec, tuple | list):
        return spaces.Tuple([_space(part, choices) for part in spec])
    dtype, bounded = np.dtype(spec.dtype), hasattr(spec, "minimum")
    if dtype.kind not in "fiub" or (choices and dtype.kind in "iu" and not bounded):
        raise FatalError(f"{spec} is not supported: it must be numeric, and a choice bounded.")
    widest: tuple[Any, Any] = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        widest = np.iinfo(dtype).min, np.iinfo(dtype).max
    bounds = (spec.minimum, spec.maximum) if bounded else widest
    low, high = (np.full(spec.shape, bound, dtype) for bound in bounds)
    if not choices or dtype.kind == "f":
        return spaces.Box(low, high, spec.shape, dtype)
    return spaces.MultiDiscrete(high.astype(np.int64) - low + 1, start=low)


def _shaped_like(spec: Any, action: Any) -> Any:
    if isinstance(spec, Mapping):
        return {key: _shaped_like(part, action[key]) for key, part in spec.items()}
    if isinstance(spec, tuple | list):
        parts = map(_shaped_like, spec, action)
        return getattr(spec, "_make", type(spec))(parts)  # Named tuples need `_make`.
    return np.asarray(action, spec.dtype)
