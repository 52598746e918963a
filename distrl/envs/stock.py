"""Ordinary gymnasium environments, stepped one after another."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np

from distrl.core.environment import Arrays, Step
from distrl.core.errors import FatalError
from distrl.core.spaces import Leaves, Spaces
from distrl.envs import conversion


class StockEnvironments:
    def __init__(self, envs: list[gymnasium.Env], spaces: Spaces, tick: Callable[[], None]) -> None:
        self._envs, self._spaces, self._tick = envs, spaces, tick

    def reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> Leaves:
        observations = []
        for index in ids:
            # Not for every episode: some simulators reload everything when given a seed.
            seed = int(rng.integers(2**31)) if reseed else None
            observations.append(reset(self._envs[index], seed=seed)[0])
            self._tick()
        return conversion.stacked(self._spaces.observation, observations)

    def step(self, action: Leaves) -> Step:
        results, tick = [], self._tick
        actions = _per_env(self._spaces.action.unflatten(action))
        for env, each in zip(self._envs, actions, strict=True):
            results.append(env.step(each))
            tick()
        try:
            observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        except (TypeError, ValueError):
            raise FatalError(OLD_STEP) from None
        return Step(
            conversion.stacked(self._spaces.observation, observations),
            _scalars(rewards, np.float64, "reward"),
            _scalars(terminated, np.bool_, "terminated"),
            _scalars(truncated, np.bool_, "truncated"),
            conversion.numeric_info(infos),
        )

    def save(self) -> Arrays:
        return {}

    def restore(self, state: Arrays) -> None:
        raise TypeError("Ordinary gymnasium environments have no state to restore.")

    def render(self) -> np.ndarray:
        return np.asarray(self._envs[0].render())

    def close(self) -> None:
        for env in self._envs:
            env.close()


OLD_STEP = (
    "step() must return (observation, reward, terminated, truncated, info). Four values are the "
    "old gym API: port the environment to gymnasium."
)


def reset(env: Any, **arguments: Any) -> tuple[Any, Any]:
    result = env.reset(**arguments)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise FatalError(
            "reset() must return (observation, info). The observation alone is the old gym API: "
            "port the environment to gymnasium."
        )
    return result


def _per_env(batch: Any) -> Iterable[Any]:
    """From dicts and tuples of arrays [B, ...] to B of those dicts and tuples."""
    if isinstance(batch, dict):
        rows = zip(*map(_per_env, batch.values()), strict=True)
        return [dict(zip(batch, row, strict=True)) for row in rows]
    if isinstance(batch, tuple):
        return zip(*map(_per_env, batch), strict=True)
    return batch


def _scalars(values: Sequence[Any], dtype: type, name: str) -> np.ndarray:
    try:
        return np.fromiter(values, dtype, len(values))
    except (TypeError, ValueError):
        raise FatalError(f"step() must return one number as {name}, not {values[0]!r}.") from None
