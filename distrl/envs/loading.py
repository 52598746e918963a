"""Finds an environment by name, and picks the fastest simulator that reproduces it."""

import contextlib
import difflib
import importlib
import logging
import traceback
from collections.abc import Callable
from typing import Any

import gymnasium
import mujoco
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from distrl.core import handover
from distrl.core.env_config import EnvConfig
from distrl.core.environment import Environments, Task
from distrl.core.errors import FatalError
from distrl.envs import conversion
from distrl.envs.batched import BatchedTask
from distrl.envs.mujoco_tasks import TASKS
from distrl.envs.stock import StockEnvironments

MUJOCO_VERSION = mujoco.__version__
_REPRODUCED_WRAPPERS = (gymnasium.wrappers.TimeLimit, gymnasium.wrappers.OrderEnforcing)


def load(config: EnvConfig, *, stock: bool = False, render: bool = False) -> Task:
    """Makes one environment to learn its spaces. `stock` rules out the batched simulator."""
    name, kwargs = config.env_name, config.env_kwargs or {}
    env_id = resolve(name)
    # Left alone, MuJoCo prints its warnings and writes a log into the working directory.
    mujoco.set_mju_user_warning(logging.getLogger("mujoco").warning)
    with contextlib.closing(_make(env_id, kwargs)) as probe:
        spaces = conversion.spaces_of(probe.observation_space, probe.action_space)
        batched = None if stock else _batched_task_for(probe)
        max_episode_steps = config.max_episode_steps or gymnasium.spec(env_id).max_episode_steps

    def make(indices: range, tick: Callable[[], None]) -> Environments:
        if batched:
            return batched(_make(env_id, kwargs).unwrapped, len(indices))
        envs = []
        for _ in indices:
            envs.append(_make(env_id, kwargs))
            tick()
        return StockEnvironments(envs, spaces, tick)

    simulator = "mujoco.batch" if batched else "gymnasium"
    return Task(name, spaces, simulator, make, max_episode_steps)


def resolve(name: str) -> str:
    """The registered id that `name` stands for, after importing the module it names."""
    module, _, env_id = name.rpartition(":")
    if module:
        _import(module, name)
    else:
        gymnasium.registry.update(handover.receive(name) or {})
    newest = _newest_version(env_id)
    spec = gymnasium.registry.get(env_id)
    # Gymnasium keeps retired MuJoCo versions registered, with a function that only raises.
    retired = spec and getattr(spec.entry_point, "__module__", "") == "gymnasium.envs"
    if spec and not retired:
        return env_id
    if newest and parse_env_id(env_id)[2] is None:
        return newest
    by_lower_case = {known.lower(): known for known in gymnasium.registry}
    close = difflib.get_close_matches(env_id.lower(), by_lower_case, n=1)
    nearest = newest or (close and _newest_version(by_lower_case[close[0]]))
    hint = f"Did you mean {nearest}?" if nearest else "Name your own as module:Name-v0."
    raise FatalError(f"{'Retired' if retired else 'Unknown'} environment {name!r}. {hint}")


def _newest_version(env_id: str) -> str | None:
    try:
        namespace, base_name, _ = parse_env_id(env_id)
    except gymnasium.error.Error:
        return None
    version = find_highest_version(namespace, base_name)
    return None if version is None else get_env_id(namespace, base_name, version)


def _import(module: str, name: str) -> None:
    if not all(part.isidentifier() for part in module.split(".")):
        raise FatalError(f"--env_name={name}: {module!r} is not the name of a Python module.")
    try:
        importlib.import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise FatalError(
                f"--env_name={name}: no module {module!r} in this folder or on PYTHONPATH."
            ) from None
        frames = [
            f
            for f in traceback.extract_tb(error.__traceback__)[1:]
            if "importlib" not in f.filename
        ]
        details = "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])
        raise FatalError(f"Importing {module} failed:\n{details.rstrip()}") from None


def _make(env_id: str, kwargs: dict[str, Any]) -> gymnasium.Env:
    try:
        return gymnasium.make(env_id, -1, disable_env_checker=True, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        raise FatalError(f"{env_id} needs a package that is missing: {error}") from None


def _batched_task_for(env: Any) -> type[BatchedTask] | None:
    """None for a subclass, a wrapper, rendering, or a model with state outside MuJoCo's own."""
    while type(env) in _REPRODUCED_WRAPPERS:
        env = env.env
    module = type(env).__module__.removeprefix("gymnasium.envs.mujoco.")
    task = TASKS.get(f"{module}.{type(env).__name__}")
    if task is None or env.render_mode == "human" or env.model.nplugin:
        return None
    return None if env.model.opt.enableflags else task
