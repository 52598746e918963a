"""Small environments, registered as users register theirs: `tests.sample_envs:Name-v0`."""

import json
import os
import pathlib
import subprocess
import threading
import time

import gymnasium
import numpy as np
import setproctitle
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes its step count and the last action, in one array that it keeps reusing."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(0.0, 0.1, (1,), np.float32)

    def __init__(self, terminates_at=None, fault=None, step_secs=0.0):
        self._terminates_at, self._fault, self._step_secs = terminates_at, fault, step_secs
        self._observation, self._total_steps = np.zeros(2), 0
        self._thread = threading.current_thread()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._observation[:] = 0
        return self._observation, {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert threading.current_thread() is self._thread, "Renderers are tied to their thread."
        time.sleep(self._step_secs)
        self._total_steps += 1
        self._observation[:] = self._observation[0] + 1, action[0]
        reward = self._go_wrong() if self._fault and self._total_steps == 100 else 1.0
        return self._observation, reward, self._observation[0] == self._terminates_at, False, {}

    def _go_wrong(self):
        if self._fault == "raise":
            raise ValueError("the simulator broke")
        if self._fault == "hang_once" and not os.path.exists("hung"):
            pathlib.Path("hung").touch()
            time.sleep(3600)
        if self._fault == "nan_observation":
            self._observation[1] = np.nan
        return {"infinite_reward": np.inf, "huge_reward": 1e38}.get(self._fault, 1.0)


class Choice(gymnasium.Env):
    """Pays for the last of three choices, which are numbered from 5. Sees an image."""

    observation_space = spaces.Box(0, 255, (2, 2, 3), np.uint8)
    action_space = spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(256, size=(2, 2, 3), dtype=np.uint8), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.reset()[0], float(action == 7), True, False, {}


class DependsOnHost(Counter):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(0.0, float(os.environ.get("ACTION_LIMIT", 0.1)), (1,))


class Spawning(Counter):
    def __init__(self):
        super().__init__()
        self._server = subprocess.Popen(["sleep", "600"])

    def close(self):
        self._server.kill()
        self._server.wait()


class Hardware(Counter):
    """Notes which accelerators each role that makes it could open."""

    def __init__(self):
        super().__init__()
        names = ("CUDA_VISIBLE_DEVICES", "TPU_LOAD_LIBRARY", "NEXT_PLUGGABLE_DEVICE_USE_C_API")
        role = setproctitle.getproctitle().split()[1]
        pathlib.Path(f"{role}.json").write_text(json.dumps([*map(os.environ.get, names)]))


def in_processes(num_envs):
    """Its workers start by Python's default method, and need the ids that this module registers."""
    makers = [lambda: gymnasium.make("Choice-v0")] * num_envs
    return gymnasium.vector.AsyncVectorEnv(makers)


def _register(name, env=Counter, **kwargs):
    gymnasium.register(f"{name}-v0", env, max_episode_steps=5, kwargs=kwargs)


_register("Counter")
_register("Terminating", terminates_at=3)
_register("TerminatingAtLimit", terminates_at=5)
_register("Sleepy", step_secs=0.002)
_register("VerySlow", step_secs=1.0)
_register("Raising", fault="raise")
_register("HangingOnce", fault="hang_once")
_register("NanObservation", fault="nan_observation")
_register("InfiniteReward", fault="infinite_reward")
_register("HugeReward", fault="huge_reward")
_register("Spawning", Spawning)
_register("Hardware", Hardware)
_register("Choice", Choice)
_register("DependsOnHost", DependsOnHost)
