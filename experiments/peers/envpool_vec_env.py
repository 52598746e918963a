"""An EnvPool pool behind Stable-Baselines3's `VecEnv` interface."""

import argparse
from typing import Any

import envpool
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

# These tasks never read contact forces, so EnvPool is spared computing them.
_TASKS_WITHOUT_FORCES = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5")


def options(args: argparse.Namespace) -> dict[str, Any]:
    """What to give `envpool.make`, besides the task and the number of environments."""
    # EnvPool seeds environment i with seed + i, so runs are spaced to share none.
    usual = {"env_type": "gymnasium", "num_threads": args.env_threads, "seed": args.seed * 100_000}
    if args.env_name.startswith("ALE/"):
        # EnvPool skips, shrinks and stacks frames by default, but its actions are not sticky.
        return usual | {"repeat_action_probability": 0.25}
    return usual | ({"post_constraint": False} if args.env_name in _TASKS_WITHOUT_FORCES else {})


class EnvPoolVecEnv(VecEnv):
    """Steps `num_envs` environments together, with Python work only where an episode ends."""

    def __init__(self, args: argparse.Namespace, num_envs: int) -> None:
        name = args.env_name.removeprefix("ALE/")
        self._pool = envpool.make(name, num_envs=num_envs, **options(args))
        # Only the entries of ended episodes are written to, so the others can be one object.
        self._empty_infos: list[dict[str, Any]] = [{}] * num_envs
        super().__init__(num_envs, self._pool.observation_space, self._pool.action_space)

    def reset(self) -> np.ndarray:
        return self._pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._pool.send(actions)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, _ = self._pool.recv()
        dones = terminated | truncated
        if not dones.any():
            return observations, rewards, dones, self._empty_infos
        # EnvPool would reset on the next step; a VecEnv returns the new episode's start now.
        ended = np.flatnonzero(dones).astype(np.int32)
        infos = list(self._empty_infos)
        for index in ended:
            infos[index] = {
                "terminal_observation": observations[index].copy(),
                "TimeLimit.truncated": not terminated[index],
            }
        first_observations, reset_info = self._pool.reset(ended)
        observations[reset_info["env_id"]] = first_observations
        return observations, rewards, dones, infos

    def close(self) -> None:
        self._pool.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._pool, attr_name, None) for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("EnvPool's environments are not Python objects.")

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("EnvPool's environments are not Python objects.")
