"""Runs ordinary gymnasium environments, one after another."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from distrl.config.env_config import EnvConfig
from distrl.core.environment import Arrays, Step
from distrl.core.spaces import MASK, Leaves, Spaces
from distrl.envs import conversion, factory, rendering, saving
from distrl.envs.adapters import masks, py_environment
from distrl.envs.robots import divergence
from distrl.errors import FatalError


class StockEnvironments:
    """Implements `Environments` by looping over a list of B gymnasium environments."""

    def __init__(self, envs: list[gymnasium.Env], spaces: Spaces, tick: Callable[[], None]) -> None:
        self._envs, self._spaces, self._tick = envs, spaces, tick
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise FatalError(
                "The factory returned one environment twice. Make a new one each time."
            )
        self._infos: list[Any] = [{}] * len(envs)
        self._divergence = divergence.Watch(envs)

    def reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> Leaves:
        observations = []
        for index in ids:
            # Seed only on request, because some simulators reload everything when given a seed.
            seed = int(rng.integers(2**31)) if reseed else None
            observation, self._infos[index] = conversion.reset(self._envs[index], seed=seed)
            observations.append(observation)
            self._tick()
        return conversion.stacked(self._spaces.observation, observations)

    def step(self, action: Leaves) -> Step:
        results, tick = [], self._tick
        actions = per_env(self._spaces.action.unflatten(action))
        for env, each in zip(self._envs, actions, strict=True):
            results.append(env.step(each))
            tick()
        try:
            observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        except (TypeError, ValueError):
            raise FatalError(conversion.OLD_STEP) from None
        self._infos = list(infos)
        return Step(
            conversion.stacked(self._spaces.observation, observations),
            _scalars(rewards, np.float64, "reward"),
            _scalars(terminated, np.bool_, "terminated"),
            _scalars(truncated, np.bool_, "truncated"),
            conversion.numeric_info(infos) | self._divergence.info(),
        )

    def masks_in_info(self, ids: np.ndarray) -> list[Any]:
        """Returns the action mask in the latest info of each environment in `ids`, or None."""
        return [self._infos[index].get(MASK) for index in ids]

    def masks_by_method(self, ids: np.ndarray) -> list[Any]:
        """Returns the result of `action_masks()` for each of the environments `ids`."""
        return [self._envs[index].get_wrapper_attr(masks.METHOD)() for index in ids]

    def save(self) -> Arrays:
        return saving.save(self._envs)

    def restore(self, state: Arrays) -> None:
        saving.restore(self._envs, state)

    def render(self) -> np.ndarray:
        return rendering.checked(self._envs[0].render())

    def close(self) -> None:
        for env in self._envs:
            env.close()


def unwrapped_limit(env: Any, config: EnvConfig) -> tuple[Any, int | None]:
    """Removes the outer wrappers whose work distrl does itself, such as `TimeLimit`.

    Returns the remaining environment, and the shortest removed time limit in env steps or None. A
    TF-Agents environment is first adapted to gymnasium.
    """
    env = py_environment.adapted(env) if py_environment.is_py_environment(env) else env
    if not isinstance(env, gymnasium.Env):
        raise factory.unsupported(config.env_name, type(env))
    limits: list[int] = []
    while isinstance(env, gymnasium.Wrapper) and type(env) in (
        TimeLimit,
        OrderEnforcing,
        PassiveEnvChecker,
    ):
        limits += [env._max_episode_steps] if type(env) is TimeLimit else []
        env = env.env
    # A TimeLimit under other wrappers may count different steps, such as skipped frames. It stays
    # in force unless --max_episode_steps replaces it.
    inner = env
    while config.max_episode_steps and isinstance(inner, gymnasium.Wrapper):
        if type(inner) is TimeLimit:
            inner._max_episode_steps = sys.maxsize
        inner = inner.env
    return env, min(limits, default=None)


def per_env(batch: Any) -> Iterable[Any]:
    """Splits dicts and tuples of arrays [B, ...] into one such structure per environment."""
    if isinstance(batch, dict):
        rows = zip(*map(per_env, batch.values()), strict=True)
        return [dict(zip(batch, row, strict=True)) for row in rows]
    if isinstance(batch, tuple):
        return zip(*map(per_env, batch), strict=True)
    return batch


def _scalars(values: Sequence[Any], dtype: type, name: str) -> np.ndarray:
    try:
        return np.fromiter(values, dtype, len(values))
    except (TypeError, ValueError):
        wrong = next((x for x in values if not isinstance(x, int | float | np.generic)), values[0])
        raise FatalError(f"step() must return one number as {name}, not {wrong!r}.") from None
