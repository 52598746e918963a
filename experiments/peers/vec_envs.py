"""The fastest Stable-Baselines3 `VecEnv` for each kind of task."""

import argparse
import importlib

import gymnasium
import numpy as np
from envpool_vec_env import EnvPoolVecEnv
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize


class _Flattened(VecEnvWrapper):
    """Joins the parts of Dict observations, Discrete ones as one-hot, a whole batch at a time.

    The network is then that of `MultiInputPolicy`, which is slower and which SBX's PPO lacks.
    """

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv, gymnasium.spaces.flatten_space(venv.observation_space))
        self._one_hots = {
            name: np.eye(space.n, dtype=np.float32)
            for name, space in venv.observation_space.items()
            if isinstance(space, gymnasium.spaces.Discrete)
        }

    def reset(self) -> np.ndarray:
        return self._flatten(self.venv.reset())

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict]]:
        observations, rewards, dones, infos = self.venv.step_wait()
        for index in np.flatnonzero(dones):
            info = infos[index]
            info["terminal_observation"] = self._flatten(info["terminal_observation"])
        return self._flatten(observations), rewards, dones, infos

    def _flatten(self, parts: dict[str, np.ndarray]) -> np.ndarray:
        one_hots = self._one_hots
        columns = [one_hots[name][x] if name in one_hots else x for name, x in parts.items()]
        return np.concatenate(columns, axis=-1)


def make(args: argparse.Namespace, num_envs: int) -> VecEnv:
    """Returns EnvPool's version of the task, or a `module:Class` with Dict observations."""
    module, _, name = args.env_name.rpartition(":")
    if not module:
        return EnvPoolVecEnv(args, num_envs)
    # A step this cheap costs less than the message that would send it to another process.
    return _Flattened(DummyVecEnv([getattr(importlib.import_module(module), name)] * num_envs))


def normalized(env: VecEnv) -> VecEnv:
    """Standardizes observations other than images, as distrl's on-policy algorithms do."""
    return env if is_image_space(env.observation_space) else VecNormalize(env, norm_reward=False)
