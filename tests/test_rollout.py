import gc
import sys

import numpy as np
import pytest

from distrl.acting import evaluation
from distrl.errors import FatalError
from tests.in_process import Run


def start(name, length, num_envs=2, **settings):
    sizes = {"collect_sequence_length": length, "num_envs": num_envs, "minibatch_size": None}
    return Run(f"tests.sample_envs:{name}-v0", **sizes | settings)


def roll(name, length, **settings):
    run = start(name, length, **settings)
    return run.collect(), run.episodes


def test_no_transition_spans_a_reset_and_cut_episodes_keep_their_final_observation():
    sequence, episodes = roll("Counter", 12)
    assert sequence.observation[0][:, 0, 0].tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 1]
    assert sequence.final_observation[0][:, 0, 0].tolist() == [0, 0, 0, 0, 5, 0, 0, 0, 0, 5, 0, 2]
    assert sequence.truncated[:, 0].nonzero()[0].tolist() == [4, 9]
    assert not sequence.terminated.any()
    assert episodes.take_stats().episodes == [
        (0, 4, 5, 5),
        (1, 4, 5, 5),
        (0, 9, 5, 5),
        (1, 9, 5, 5),
    ]


def test_termination_and_truncation_are_kept_apart():
    early, _ = roll("Terminating", 7)
    assert early.terminated[:, 0].nonzero()[0].tolist() == [2, 5] and not early.truncated.any()
    both, _ = roll("TerminatingAtLimit", 7)
    assert both.terminated[4].all() and both.truncated[4].all()


def test_actions_are_stored_as_sampled_and_clipped_for_the_environment():
    sequence, _ = roll("Counter", 95)
    assert sequence.action.min() < 0 and sequence.action.max() > 0.1
    received = sequence.observation[0][1:, :, 1][~sequence.truncated[:-1]]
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
    run = start("Choice", 1, num_envs=1, network="lstm", train_sequence_length=1)

    def blocks_after(calls):
        for _ in range(calls):
            run.collect()
            run.episodes.take_stats()
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(200)
    assert blocks_after(2000) - before < 1000  # A leak would be a block a call, or more.


def test_evaluation_gives_each_environment_its_share():
    run = start("Counter", 1, num_envs=3)
    played = evaluation.play(run.episodes, 7, run.collect, run.rng).episodes
    assert sorted(episode.env for episode in played) == [0, 0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("limit", [3, 8])
def test_a_hard_horizon_replaces_the_environment_s_own(limit):
    sequence, _ = roll("Counter", 10, max_episode_steps=limit)
    assert sequence.observation[0][:, 0, 0].tolist() == [t % limit for t in range(10)]
    assert sequence.truncated[:, 0].tolist() == [t % limit == limit - 1 for t in range(10)]


def test_a_soft_horizon_cuts_returns_and_does_not_reset():
    sequence, episodes = roll("Counter", 8, soft_horizon=2)
    assert sequence.observation[0][:, 0, 0].tolist() == [0, 1, 2, 3, 4, 0, 1, 2]
    assert sequence.final_observation[0][:, 0, 0].tolist() == [0, 2, 0, 4, 5, 0, 2, 3]
    assert [e.length for e in episodes.take_stats().episodes if e.env == 0] == [2, 2, 1, 2]


def test_the_previous_action_and_reward_are_blank_as_an_episode_starts():
    sequence, _ = roll("Counter", 7, use_previous_action=True, use_previous_reward=True)
    own, action, reward = sequence.observation
    np.testing.assert_array_equal(action[..., 0], own[..., 1])
    assert reward[:, 0].tolist() == [0, 1, 1, 1, 1, 0, 1]
