import subprocess
import sys
import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from distrl.config.env_config import EnvConfig
from distrl.envs.checks import audit
from experiments.examples.custom_env import Maze
from tests.commands import REPOSITORY, Commands


class Old(gymnasium.Env):
    observation_space = spaces.Dict({key: spaces.Box(0, 1, (2,)) for key in "abcd"})
    action_space = spaces.Discrete(2)

    def reset(self):
        return {"a": np.zeros(3, np.float32), "b": np.zeros(2), "c": np.float32([0, 7])}

    def step(self, action):
        return self.reset(), np.zeros(2), False, {}


class Unseeded(Maze):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Forgetful(Maze):
    def load_state(self, state):
        self.position = state["position"]


class Sharing(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,), np.float64), spaces.Discrete(2)
    shared = np.zeros(1)

    def reset(self, *, seed=None, options=None):
        self.shared[:] = 0
        return self.shared, {}

    def step(self, action):
        self.shared[:] = 1
        return self.shared, 0.0, False, False, {}


class LateMask(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, True, False, {"action_mask": np.ones(2), "is_success": np.True_}


class AdditiveMask(LateMask):
    def action_masks(self):
        return np.array([-np.inf, 0])


_THE_ONE = gymnasium.make("Pendulum-v1").unwrapped


def same():
    return _THE_ONE


def vectorized(num_envs):
    return gymnasium.vector.SyncVectorEnv([LateMask] * num_envs)


class Hanging(Maze):
    def step(self, action):
        time.sleep(3600)


@pytest.fixture
def check(tmp_path):
    with Commands(tmp_path) as commands:
        yield lambda *flags, **options: commands.start("check", *flags, **options)


def test_a_good_robot_passes(check):
    run = check("--env_name=experiments.examples.custom_robot:Reach").wait()
    lines = [" ".join(line.split()) for line in run.stdout.splitlines()]
    assert {"simulator mujoco.batch", "exact resume yes", "time limit 100 steps"} <= set(lines)
    assert "steps/s" in run.stdout and "No violations" in run.stdout


def test_checking_needs_no_tensorflow():
    code = "import sys, distrl.commands.check; assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY, check=True)


def test_every_violation_is_listed(check):
    run = check("--env_name=tests.test_check:Old").refused("has 7 violations")
    for words in (
        "reset() must take the keyword arguments seed",
        "observation/a of shape (3,)",
        "observation/b has the dtype float64",
        "observation/c[1] is 7, outside",
        "no observation/d",
        "Four values are the old gym API",
        "one number as reward",
    ):
        assert words in run.stdout


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Unseeded", "same seed"),
        ("Forgetful", "restored"),
        ("Sharing", "share one observation"),
        ("LateMask", "would be ignored"),
        ("AdditiveMask", "holds -inf"),
        ("same", "one environment twice"),
    ],
)
def test_faults_that_no_single_step_shows_are_found(name, words):
    report = audit.audit(EnvConfig(f"{__name__}:{name}"), 3, 0, lambda: None)
    (violation,) = report.violations.values()
    assert words in violation


def test_numpy_booleans_in_a_vector_environment_s_info_count():
    report = audit.audit(EnvConfig(f"{__name__}:vectorized"), 3, 0, lambda: None)
    assert report.info_keys == {"is_success"}


def test_a_hang_ends_at_the_deadline_and_says_where(check):
    run = check("--env_name=tests.test_check:Hanging", "--step_timeout_secs=2").wait(1)
    assert "hung" in run.stderr and "in step at" in run.stderr
