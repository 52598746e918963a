"""No algorithm depends on the units of rewards, observations or actions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distrl
from distrl.core.spaces import ActionSpace, Box
from distrl.envs.checks import readings
from distrl.errors import FatalError
from distrl.export.exporter import Exporter
from distrl.export.portable import Portable
from distrl.export.saved import LoadedPolicy
from distrl.launch import tasks
from distrl.storage.files import LocalFolder
from tests.in_process import Run
from tests.odd_tasks import Doors

SMALL = {"num_envs": 8, "collect_sequence_length": 16, "max_episode_steps": 5}
REPLAY = {"initial_collect_steps": 0, "samples_per_insert": 2.0, "value_fc_layers": [16]}
POWERS = st.integers(-27, 30)  # Of two: from 1e-8 to 1e9.


def weights_after(iterations, algorithm, **env_kwargs):
    own = REPLAY if algorithm in ("dqn", "c51", "sac", "td3", "awr") else {}
    own |= {"minibatch_size": 64, "optimizer": "adam"} if algorithm == "ppo" else {}
    name = "tests.odd_tasks:Doors"
    with Run(name, algorithm=algorithm, env_kwargs=env_kwargs, **SMALL, **own) as run:
        first = run.state.policy
        for _ in range(iterations):
            run.iterate()
    last = run.state.policy
    return {name: last[name] - first[name] for name in last if name.endswith("kernel")}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "pg", "impala", "awr", "dqn", "c51", "sac", "td3"])
def test_every_family_makes_the_same_updates_in_any_units(algorithm):
    rng = np.random.default_rng(list(algorithm.encode()))
    pay, unit, reach = (
        2.0 ** rng.choice([rng.integers(-27, -14), rng.integers(17, 31)]) for _ in "123"
    )
    is_continuous = algorithm not in ("dqn", "c51")
    plain = weights_after(3, algorithm, lever=[-1, 1] if is_continuous else None)
    lever = [1024 * reach, 1026 * reach] if is_continuous else None
    odd = weights_after(3, algorithm, pay=pay, unit=unit, zero=unit * 2**30, lever=lever)
    for name, change in plain.items():
        assert np.abs(change).max() > 0
        assert np.abs(odd[name] - change).mean() < 0.01 * np.abs(change).mean(), name


@settings(max_examples=200)
@given(POWERS, st.floats(-1e6, 1e6))
def test_a_policy_s_outputs_reach_across_any_finite_bounds(power, shift):
    low, high = (np.array([2.0**power * (shift + end)]) for end in (-1, 1))
    space = ActionSpace(Box(low, high))
    space = space.with_readings("action", readings.of_actions(space))
    centre, half_range = space.bounds.scale
    (action,) = space.for_env(np.float32([[-1], [0.5], [1]]) * half_range + centre)
    if max(abs(low), abs(high)) < 1e15 and low != -(2**31):
        np.testing.assert_allclose((action - low) / (high - low), [[0], [0.75], [1]], atol=1e-4)


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max, 1e10, 2**31 - 1])
def test_a_stand_in_for_infinity_gives_no_scale(bound):
    assert readings.of_actions(ActionSpace(Box(np.array([-bound]), np.array([bound])))) == {}


def test_a_reading_that_changes_only_between_episodes_keeps_its_changes():
    with Run("tests.odd_tasks:Steady", env_kwargs={"zero": 1000, "unit": 1e-6}) as run:
        assert len(np.unique(run.episodes.observation[0][:, 0])) > 10


@pytest.mark.slow
def test_an_export_keeps_the_precision_that_training_had(tmp_path):
    odd = {"unit": 1e-3, "zero": 4e7, "lever": [1e9, 1e9 + 1]}
    with Run("tests.odd_tasks:Doors", env_kwargs=odd, use_previous_action=True) as run:
        assert run.train(16_384, until=7.9) >= 7.9
    folder = LocalFolder(str(tmp_path))
    Exporter(run.policy, run.task.spaces, None).export(folder, "", 0, 0, 0.0)
    policy, env, earned = distrl.load_policy(tmp_path), Doors(**odd), 0
    for seed in range(5):
        policy.reset()
        observation, _ = env.reset(seed=seed)
        for _ in range(env.guesses):
            observation, reward, *_ = env.step(policy(observation))
            earned += reward
    assert earned >= 39
    with pytest.raises(FatalError, match=r"observation varies too little .* float32"):
        Portable(LoadedPolicy(folder, ""), None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("picture", "words"),
    [
        ({"shape": [6, 40, 40], "sides": [1, 2]}, "40 x 40 pixels and 6 channels"),
        ({"shape": [9, 9, 20], "sides": [0, 1]}, "9 x 9 pixels and 20 channels"),
        ({"shape": [4, 10, 14, 3], "sides": [1, 2]}, "10 x 14 pixels and 12 channels"),
        ({"shape": [2, 3, 8, 8], "sides": [2, 3]}, "8 x 8 pixels and 6 channels"),
        ({"shape": [32, 32], "dtype": "uint16", "bounds": [0, 65535], "lit": 900}, "1 channel"),
        ({"shape": [3, 32, 32], "sides": [1, 2], "dtype": "float32"}, "3 channels"),
        ({"shape": [32, 32, 1], "dtype": "float64", "bounds": [7, 7.001]}, "32 x 32 pixels"),
        ({"shape": [32, 32, 3], "dtype": "float32", "bounds": [0, np.inf], "lit": 5e4}, "3 chan"),
        ({"shape": [12, 12], "lit": 1}, "12 x 12 pixels"),
        ({"shape": [32, 32], "lit": 6}, "32 x 32 pixels"),
        ({"shape": [7, 7, 3], "lit": 6}, "147 numbers"),
        ({"shape": [6, 6], "dtype": "float32"}, "--network=cnn"),
    ],
)
def test_pictures_are_read_by_their_sides_and_from_0_to_1(picture, words):
    picture = {"sides": [0, 1]} | picture
    with Run("tests.odd_tasks:Picture", env_kwargs=picture, **SMALL, minibatch_size=64) as run:
        assert words in tasks.describe_reading(run.task, run.config)
        encoder = run.policy.encoder
        (image,) = encoder.as_floats(encoder(run.episodes.observation, ())[0])
    if encoder.images:
        halves = np.array_split(image.numpy(), 2, axis=2)
        assert all(np.ptp(half, axis=(1, 2, 3)).max() == 0 for half in halves)
        np.testing.assert_allclose([np.min(image), np.max(image)], [0, 1], atol=1e-6)
