"""With default settings, PPO learns every kind of space and network."""

import pytest

from tests.in_process import Run

pytestmark = pytest.mark.slow

CUE = "tests.sample_tasks:Cue"
SPACES = [
    ("box", "box"),
    ("discrete", "multi_binary"),
    ("multi_discrete", "unbounded"),
    ("multi_binary", "multi_discrete"),
    ("image", "discrete"),
    ("planar", "whole"),
    ("nested", "nested"),
]


@pytest.mark.parametrize(("observation", "action"), SPACES)
def test_each_kind_of_space_is_learned(observation, action):
    run = Run(CUE, env_kwargs={"observation": observation, "action": action})
    assert bool(run.policy.encoder.images) == (observation in ("image", "planar", "nested"))
    assert run.train(100_000, until=0.95) >= 0.95


def test_no_illegal_action_is_taken_and_the_best_legal_one_is_learned():
    assert Run("tests.sample_tasks:Masked").train(100_000, until=1) == 1


@pytest.mark.parametrize("network", ["lstm", "transformer"])
def test_a_memory_holds_a_cue_for_ten_steps(network):
    assert Run(CUE, env_kwargs={"delay": 10}, network=network).train(200_000, until=1) == 1


def test_without_memory_the_cue_is_lost():
    assert Run(CUE, env_kwargs={"delay": 10}).train(100_000) < 0.5


@pytest.mark.parametrize("setting", [{"frame_stack": 2}, {"use_previous_action": True}])
def test_the_last_frame_or_action_carries_a_cue_for_one_step(setting):
    assert Run(CUE, env_kwargs={"delay": 1}, **setting).train(100_000, until=1) == 1
