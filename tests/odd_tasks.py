"""Tasks in odd units, shapes and habits. Each asks which of two doors a hint points to."""

import fcntl
import os
import pathlib
import time

import gymnasium
import numpy as np
from gymnasium import spaces

import distrl


class Doors(gymnasium.Env):
    """Eight guesses an episode, each paid `pay` if right. The hint is `zero` ± `unit`."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space, guesses = spaces.Discrete(2), 8

    def __init__(self, pay=1.0, unit=1.0, zero=0.0, lever=None):
        """With a `lever`, the guess is a number below or above the middle of those bounds."""
        self.pay, self.unit, self.zero, self.lever = pay, unit, zero, lever
        if lever:
            self.action_space = spaces.Box(*lever, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.made = 0
        return self.deal(), {}

    def step(self, action):
        self.made += 1
        reward = self.pay * self.is_right(action)
        return self.deal(), reward, self.made == self.guesses, False, {}

    def deal(self):
        self.door = int(self.np_random.integers(2))
        return self.hint()

    def hint(self):
        # In sixty-fourths, which a change of units by a power of two does not round.
        noise = self.np_random.integers(-32, 33, 2) / 64
        return self.zero + self.unit * (noise + np.array([2 * self.door - 1, 0]))

    def is_right(self, action):
        return float(self.door == (action[0] > sum(self.lever) / 2 if self.lever else action))


class Picture(Doors):
    """The hint is which half of the last of its two `sides` is lit."""

    def __init__(self, shape, sides, dtype="uint8", bounds=(0, 255), lit=None):
        super().__init__()
        self.observation_space = spaces.Box(*bounds, tuple(shape), dtype)
        self.sides, self.dark, self.lit = sides, max(bounds[0], 0), lit or bounds[1]

    def hint(self):
        picture = np.full(self.observation_space.shape, self.dark, self.observation_space.dtype)
        np.array_split(picture, 2, self.sides[1])[self.door][:] = self.lit
        return picture


class Labelled(Doors):
    """Observations and actions are Dicts with these keys. Only the last of each matters."""

    def __init__(self, keys):
        super().__init__()
        self.keys = [tuple(key) if isinstance(key, list | tuple) else key for key in keys]
        self.observation_space = spaces.Dict([(k, Doors.observation_space) for k in self.keys])
        self.action_space = spaces.Dict(
            [(key, spaces.Discrete(2, start=10 * i)) for i, key in enumerate(self.keys)]
        )

    def hint(self):
        return dict.fromkeys(self.keys, np.zeros(2)) | {self.keys[-1]: super().hint()}

    def is_right(self, action):
        return float(action[self.keys[-1]] % 10 == self.door)


class Steady(Doors):
    """Its hint changes only from one episode to the next."""

    def hint(self):
        if not self.made:
            self.shown = super().hint()
        return self.shown


class Scribbler(Doors):
    """Overwrites each action once it has read it, unless it is `tidy`."""

    def __init__(self, tidy=False):
        super().__init__(lever=(-1, 1))
        self.tidy = tidy

    def step(self, action):
        result = super().step(action)
        if not self.tidy:
            action[:] = 9
        return result


class Miscounted(Doors):
    observation_space = spaces.Discrete(3)

    def hint(self):
        return 5


class Unseeded(Doors):
    def hint(self):
        return np.random.default_rng().normal(size=2)


class LateDice(Doors):
    """Only some time into a run does it touch NumPy's global generator."""

    steps = 0

    def hint(self):
        self.steps += 1
        return super().hint() + (np.random.normal() if self.steps > 30 else 0)


class Unending(Doors):
    """No episode ends. In evaluation a step takes `secs`."""

    guesses = None

    def __init__(self, secs=0.0):
        super().__init__()
        self.secs = secs

    def step(self, action):
        time.sleep(self.secs)
        return super().step(action)


class Licensed(Doors):
    """Holds a lock on a file for its index, and notes in `clashes` if another process has it."""

    def __init__(self, env_index):
        super().__init__()
        self.licence = open(f"licence-{env_index}", "w")  # noqa: SIM115 - Until `close`.
        try:
            fcntl.flock(self.licence, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pathlib.Path("clashes").write_text(f"{env_index} in {os.getpid()}")
        time.sleep(0.05)

    def close(self):
        self.licence.close()


class Unsorted(Doors):
    action_space = spaces.Dict([("which", spaces.Discrete(2)), ("how", spaces.Discrete(3))])

    def __init__(self, as_dict):
        super().__init__()
        self.as_dict = as_dict

    def action_masks(self):
        return {"which": [0, 1], "how": [1, 0, 0]} if self.as_dict else [0, 1, 1, 0, 0]


class Holder(Doors):
    """Keeps a normalized environment as an attribute."""

    def __init__(self):
        super().__init__()
        self.inner = gymnasium.wrappers.TimeLimit(
            gymnasium.wrappers.NormalizeObservation(Doors()), 9
        )


def vector(num_envs, wrapper):
    envs = gymnasium.vector.SyncVectorEnv([Doors] * num_envs)
    return getattr(gymnasium.wrappers.vector, wrapper)(envs)


def cheetahs(num_envs):
    return gymnasium.make_vec("HalfCheetah-v5", num_envs, "sync")


class Tally:
    count = 0


class Puck(distrl.BatchedTask):
    """Slides on a rail. It counts its steps in a dict, or with `hidden` in an object."""

    def __init__(self, num_envs, mass=1.0, weight=1.0, hidden=False, blows_up_at=None):
        mjcf = f"""<mujoco><worldbody><body>
          <joint name="rail" type="slide" axis="1 0 0"/><geom size=".1" mass="{mass}"/>
        </body></worldbody><actuator><motor joint="rail" ctrlrange="-1 1"/></actuator></mujoco>"""
        super().__init__(num_envs, mjcf, frame_skip=2, max_episode_steps=20)
        self.weights, self.counts, self.tally = {"alive": weight}, {"steps": 0}, Tally()
        self.hidden, self.blows_up_at, self.history = hidden, blows_up_at, []
        self.last_action = None

    def reset(self, ids, rng):
        self.qpos[ids] = 100 + rng.uniform(-1, 1, (len(ids), 1))

    def act(self, action):
        self.counts["steps"] += 1
        self.last_action = action.copy()
        self.history = [*self.history[-2:], action.copy()]
        if self.hidden:
            self.tally.count += 1
        if self.counts["steps"] == self.blows_up_at:
            self.qvel[0] = 1e20
        super().act(action)

    def observation(self):
        return np.hstack([self.qpos, self.qvel])

    def outcome(self):
        far = self.qpos[:, 0]
        return self.weights["alive"] + 0 * far, False, {"place": {"x": far}, "phase": "sliding"}
