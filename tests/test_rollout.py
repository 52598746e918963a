import gc
import sys

import numpy as np
import pytest

from distrl.algorithms.ppo import PPO
from distrl.core.config import Config
from distrl.core.errors import FatalError
from distrl.envs import loading
from distrl.roles import evaluation
from distrl.roles.episodes import Episodes
from distrl.roles.rollout import Rollout


def roll(name, length, seed=0):
    task = loading.load(f"tests.sample_envs:{name}-v0")
    episodes, rng = Episodes(task, 2, lambda: None), np.random.default_rng(seed)
    episodes.start(rng)
    rollout = Rollout(PPO(Config(), task.spaces).policy, task.spaces, length, 2)
    return rollout(episodes, rng), episodes


def test_no_transition_spans_a_reset_and_cut_episodes_keep_their_final_observation():
    sequence, episodes = roll("Counter", 12)
    assert sequence.observation[:, 0, 0].tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 1]
    assert sequence.final_observation[:, 0, 0].tolist() == [0, 0, 0, 0, 5, 0, 0, 0, 0, 5, 0, 2]
    assert sequence.truncated[:, 0].nonzero()[0].tolist() == [4, 9]
    assert not sequence.terminated.any()
    assert episodes.take_finished() == [(0, 4, 5, 5), (1, 4, 5, 5), (0, 9, 5, 5), (1, 9, 5, 5)]


def test_termination_and_truncation_are_kept_apart():
    early, _ = roll("Terminating", 7)
    assert early.terminated[:, 0].nonzero()[0].tolist() == [2, 5] and not early.truncated.any()
    both, _ = roll("TerminatingAtLimit", 7)
    assert both.terminated[4].all() and both.truncated[4].all()


def test_actions_are_stored_as_sampled_and_clipped_for_the_environment():
    sequence, _ = roll("Counter", 95)
    assert sequence.action.min() < 0 and sequence.action.max() > 0.1
    received = sequence.observation[1:, :, 1][~sequence.truncated[:-1]]
    sampled = sequence.action[:-1, :, 0][~sequence.truncated[:-1]]
    np.testing.assert_allclose(received, sampled.clip(0, 0.1))


def test_the_generator_decides_everything():
    np.testing.assert_equal(roll("Choice", 8, seed=1)[0], roll("Choice", 8, seed=1)[0])
    assert (roll("Choice", 8, seed=1)[0].action != roll("Choice", 8, seed=2)[0].action).any()


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("Raising", ValueError, "the simulator broke"),
        ("NanObservation", FatalError, r"NanObservation-v0 .* observation\[1\] is nan"),
        ("InfiniteReward", FatalError, "InfiniteReward-v0 .* reward is inf"),
    ],
)
def test_an_environment_s_fault_comes_out_as_itself(name, error, words):
    with pytest.raises(error, match=words):
        roll(name, 100)


def test_rolling_out_leaks_no_memory():
    task = loading.load("tests.sample_envs:Choice-v0")
    episodes, rng = Episodes(task, 1, lambda: None), np.random.default_rng(0)
    episodes.start(rng)
    rollout = Rollout(PPO(Config(), task.spaces).policy, task.spaces, 1, 1)

    def blocks_after(calls):
        for _ in range(calls):
            rollout(episodes, rng)
            episodes.take_finished()
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(200)
    assert blocks_after(2000) - before < 500


def test_evaluation_gives_each_environment_its_share_and_cuts_endless_episodes(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_EPISODE_STEPS", 4)
    episodes = Episodes(loading.load("tests.sample_envs:Counter-v0"), 3, lambda: None)
    rng, action = np.random.default_rng(0), np.zeros((3, 1), np.float32)
    played = evaluation.play(episodes, 7, lambda: episodes.step(action, rng), rng)
    assert sorted(episode.env for episode in played) == [0, 0, 0, 1, 1, 2, 2]
    assert {episode.length for episode in played} == {4}
