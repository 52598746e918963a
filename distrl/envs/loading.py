"""Finds an environment by name, and picks the fastest simulator that reproduces it."""

import contextlib
import copy
import difflib
import logging
import multiprocessing
from collections.abc import Callable
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from distrl.config.env_config import EnvConfig
from distrl.core.environment import Environments, Task
from distrl.core.spaces import MASK
from distrl.envs import conversion, rendering
from distrl.envs.adapters import atari, masks
from distrl.envs.adapters.cartpole import CartPoles
from distrl.envs.adapters.stock import StockEnvironments, unwrapped_limit
from distrl.envs.adapters.vector import VectorEnvironments
from distrl.envs.checks import wrappers
from distrl.envs.factory import EnvConstructor
from distrl.envs.robots import batched, mujoco_tasks
from distrl.envs.robots.batched import BatchedEnvironments, BatchedTask
from distrl.errors import FatalError
from distrl.system import handover, importing

_PROBED = 2  # The size of a probe batch. A size of 1 would hide a missing batch dimension.

type Tick = Callable[[], None]


def load(
    config: EnvConfig, *, stock: bool = False, render: bool = False, free: range = range(_PROBED)
) -> Task:
    """Returns the `Task` that `config` names, after making a probe environment to learn its spaces.

    `stock` rules out distrl's batched versions of CartPole and the MuJoCo tasks. `render` prepares
    the environments for video. If the constructor takes `env_index`, the probe gets its indices
    from `free`, which no other process may have open.
    """
    if module := config.env_name.rpartition(":")[0]:
        # AsyncVectorEnv workers may start from a fork server, and need the module's registrations.
        multiprocessing.set_forkserver_preload(["__main__", module])
    source = resolve(config.env_name)
    # By default, MuJoCo prints its warnings and writes a log into the working directory.
    mujoco.set_mju_user_warning(logging.getLogger("mujoco").warning)
    if isinstance(source, EnvSpec) and atari.is_game(source, config):
        return atari.load(source, config, render)
    if render:
        rendering.choose_gl()
    factory = EnvConstructor(source, config, render)
    probed = free[:_PROBED] if factory.takes_index else range(_PROBED)
    probe = factory(probed)
    if isinstance(probe, BatchedTask | gymnasium.vector.VectorEnv):
        with contextlib.closing(probe):
            if not factory.takes_count or probe.num_envs != len(probed):
                raise FatalError(
                    f"{config.env_name} must take a num_envs argument, and make that many."
                )
            kind = _robots if isinstance(probe, BatchedTask) else _vectorized
            task = kind(config, factory, probe, render)
    else:
        task = _singles(config, factory, probe, stock, render)
    limit = config.max_episode_steps or task.max_episode_steps
    return copy.replace(task, max_episode_steps=limit)


def takes_index(config: EnvConfig) -> bool:
    """Returns True if the configured environment's constructor has an `env_index` parameter.

    Such an environment may hold a port or a licence that belongs to its index.
    """
    source = resolve(config.env_name)
    is_game = isinstance(source, EnvSpec) and atari.is_game(source, config)
    return not is_game and EnvConstructor(source, config, render=False).takes_index


def resolve(name: str) -> EnvSpec | Callable:
    """Returns the gymnasium spec or the callable that `name` refers to, without calling it."""
    module, _, env_id = name.rpartition(":")
    flag = f"--env_name={name}"
    # Look in the module first, so that a user's class Ant is not mistaken for gymnasium's Ant-v5.
    if module and hasattr(importing.import_module(module, flag), env_id.partition(".")[0]):
        found = importing.import_object(name, flag)
        if not callable(found):
            raise FatalError(f"{flag} must name a function or class, not a {type(found).__name__}.")
        return found
    if env_id.upper().startswith("ALE/") or "NoFrameskip-" in env_id:
        atari.import_emulator(name)
    if not module:
        gymnasium.registry.update(handover.receive(name) or {})
    newest = _newest_version(env_id)
    spec = gymnasium.registry.get(env_id)
    # Gymnasium keeps retired MuJoCo versions registered, with a function that only raises.
    retired = spec and getattr(spec.entry_point, "__module__", "") == "gymnasium.envs"
    if spec and not retired:
        return spec
    if newest and parse_env_id(env_id)[2] is None:
        return gymnasium.registry[newest]
    by_lower_case = {known.lower(): known for known in gymnasium.registry}
    close = difflib.get_close_matches(env_id.lower(), by_lower_case, n=1)
    nearest = newest or (close and _newest_version(by_lower_case[close[0]]))
    hint = f"Did you mean {nearest}?" if nearest else "Name your own as module:factory."
    if module and not newest:
        hint = f"{module} neither defines nor registers it.{f' {hint}' if nearest else ''}"
    raise FatalError(f"{'Retired' if retired else 'Unknown'} environment {name!r}. {hint}")


def _newest_version(env_id: str) -> str | None:
    try:
        namespace, base_name, _ = parse_env_id(env_id)
    except gymnasium.error.Error:
        return None
    version = find_highest_version(namespace, base_name)
    return None if version is None else get_env_id(namespace, base_name, version)


def _singles(
    config: EnvConfig, factory: EnvConstructor, made: Any, stock: bool, render: bool
) -> Task:
    """Returns the task for a `factory` that makes one unbatched environment at a time.

    `made` is one such environment, which is inspected and closed. An equivalent batched simulator
    is used if there is one, unless `stock` is set. `render` prepares the task for video.
    """

    def one(index: int) -> Any:
        return unwrapped_limit(factory(range(index, index + 1)), config)[0]

    def make(indices: range, tick: Tick) -> Environments:
        envs = []
        for index in indices:
            envs.append(one(index))
            tick()
        return StockEnvironments(envs, spaces, tick)

    def make_batched(indices: range, tick: Tick) -> Environments:
        return BatchedEnvironments(equivalent(one(0), len(indices)), spaces)

    def make_cartpoles(indices: range, tick: Tick) -> Environments:
        return VectorEnvironments(CartPoles(probe, len(indices)), spaces, tick)

    probe, limit = unwrapped_limit(made, config)
    with contextlib.closing(probe):
        spaces = conversion.spaces_of(probe.observation_space, probe.action_space)
        task = Task(
            config.env_name,
            spaces,
            "gymnasium",
            make,
            limit,
            frames_per_sec=_frames_per_sec(probe),
            normalizing_wrapper=wrappers.normalizer_in(probe),
        )
        _, info = conversion.reset(probe, seed=0)
        if render:
            if isinstance(getattr(probe.unwrapped, "model", None), mujoco.MjModel):
                rendering.require_gl()
            rendering.checked(probe.render())
        replaceable = not (stock or factory.takes_index or probe.render_mode == "human")
        if replaceable and (
            equivalent := mujoco_tasks.equivalent_of(probe, lambda: one(0), spaces)
        ):
            return copy.replace(task, simulator="mujoco.batch", make=make_batched, is_builtin=True)
        if replaceable and factory.is_registered and type(probe) is CartPoleEnv and not render:
            return copy.replace(
                task, simulator="gymnasium.vector", make=make_cartpoles, is_builtin=True
            )
        return _with_masks(task, info, probe.has_wrapper_attr(masks.METHOD))


def _vectorized(config: EnvConfig, factory: EnvConstructor, probe: Any, render: bool) -> Task:
    def make(indices: range, tick: Tick) -> Environments:
        return VectorEnvironments(factory(indices), spaces, tick)

    spaces = conversion.spaces_of(probe.single_observation_space, probe.single_action_space)
    wrappers.refuse_unusable(probe)
    trial = VectorEnvironments(probe, spaces, lambda: None)
    _, info = conversion.reset(probe, seed=0)
    trial.require_partial_resets()
    if render:
        trial.render()
    limit = getattr(probe, "max_episode_steps", None)
    task = Task(
        config.env_name,
        spaces,
        "gymnasium.vector",
        make,
        limit,
        frames_per_sec=_frames_per_sec(probe),
        normalizing_wrapper=wrappers.normalizer_in(probe),
    )
    return _with_masks(task, info, trial.has_mask_method(probe))


def _robots(config: EnvConfig, factory: EnvConstructor, probe: Any, render: bool) -> Task:
    def make(indices: range, tick: Tick) -> Environments:
        task = factory(indices)
        for field in fields:  # Bind these now, so that the first step behaves like later ones.
            task.sim.bind(field)
        return BatchedEnvironments(task, spaces)

    if render:
        rendering.require_gl()
    batched.start_episodes(probe, np.arange(probe.num_envs), np.random.default_rng(0))
    observation = conversion.inferred_space(probe.observation(), probe.num_envs)
    spaces = conversion.spaces_of(observation, probe.action_space)
    idle = spaces.action.for_env(np.zeros((probe.num_envs, spaces.action.width), np.float32))
    BatchedEnvironments(probe, spaces).step(idle)
    fields = list(probe.sim.derived)
    task = Task(
        config.env_name,
        spaces,
        "mujoco.batch",
        make,
        probe.max_episode_steps,
        frames_per_sec=1 / probe.dt,
    )
    return _with_masks(task, {}, has_method=False)


def _with_masks(task: Task, first_info: dict[str, Any], has_method: bool) -> Task:
    """Returns `task` with its action masks, if it has any, checked and put in the observation.

    Masks come from the observation, from info if the first reset's `first_info` has one, or from
    `action_masks()` if `has_method`.
    """

    def make(indices: range, tick: Tick) -> Any:
        envs: Any = task.make(indices, tick)
        source = (envs.masks_in_info if in_info else envs.masks_by_method) if apart else None
        return masks.Masked(envs, spaces, source, task.name, indices)

    masks.validate(task.spaces)
    in_info, has_choices = MASK in first_info, len(task.spaces.action.options) > 0
    apart = has_choices and task.spaces.mask is None and (in_info or has_method)
    spaces = masks.added_to(task.spaces) if apart else task.spaces
    return task if spaces.mask is None else copy.replace(task, spaces=spaces, make=make)


def _frames_per_sec(env: Any) -> float:
    return float(env.metadata.get("render_fps") or Task.frames_per_sec)
