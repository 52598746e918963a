import logging
import os
import tempfile
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distrl.algorithms import resolve
from distrl.core import row_layout
from distrl.core.rollout_summary import RolloutSummary
from distrl.core.sequence_batch import empty_sequence
from distrl.core.source import Collected
from distrl.core.spaces import ActionSpace, Box, Discrete, Space, Spaces
from distrl.core.train_state import TrainState
from distrl.errors import FatalError
from distrl.learner.buffers.episodes import EpisodeBuffer
from distrl.learner.buffers.replay import ReplayBuffer
from distrl.replay.sum_tree import SumTree
from distrl.storage.files import LocalFolder
from distrl.storage.replay_log import ReplayLog

BYTES = Box(np.zeros(3, np.uint8), np.ones(3, np.uint8))
SPACES = Spaces(Space((BYTES, Discrete(np.array(0), np.array(9)))), ActionSpace(BYTES))
SIZES = {"num_envs": 2, "collect_sequence_length": 4, "minibatch_size": None}


def numbered(iteration):
    """Each environment's sequence has its number in the run as its log-probabilities."""
    sequence = empty_sequence(SPACES, (), 4, 2)
    sequence.log_prob[:] = 2 * iteration + np.arange(2)
    return sequence


def made(kind, **settings):
    """The final value of a step is its action."""
    config = resolve.from_dict(SIZES | settings)
    algorithm = types.SimpleNamespace(
        config=config, final_values=None, empty_round=lambda _: numbered(0)
    )
    buffer = kind(algorithm, types.SimpleNamespace(spaces=SPACES))
    buffer._final_values = lambda batch: types.SimpleNamespace(numpy=lambda: batch.action[..., 0])
    return buffer


def passed(buffer, sequences, iteration, rollouts=()):
    buffer.add(Collected(sequences, rollouts=rollouts), iteration)
    return list(buffer.batches(iteration))


@given(st.integers(0, 2**31))
def test_a_sequence_survives_being_packed_into_rows(seed):
    sequence, rng = numbered(0), np.random.default_rng(seed)
    for column in sequence.columns().values():
        column[:] = rng.random(column.shape) * rng.integers(3, size=column.shape) * 100
    np.testing.assert_equal(numbered(1).from_rows(sequence.to_rows()), sequence)


@given(st.integers(0, 2**31), st.sampled_from([0.5, 0.9, 1.0]))
def test_monte_carlo_returns_span_whole_episodes_across_sequences_and_resumes(seed, discount):
    rng, rounds = np.random.default_rng(seed), [numbered(i) for i in range(12)]
    for each in rounds:
        each.reward[:], each.action[..., 0] = rng.normal(size=(2, 4, 2))  # The final values.
        each.terminated[:], each.truncated[:] = rng.random((2, 4, 2)) < 0.07
    rounds[-1].terminated[-1] = True

    def return_from(step, env):
        now, t = rounds[step // 4], step % 4
        if now.terminated[t, env]:
            return now.reward[t, env]
        rest = now.action[t, env, 0] if now.truncated[t, env] else return_from(step + 1, env)
        return now.reward[t, env] + discount * rest

    saved, last_rewards = {}, {}
    for iteration, each in enumerate(rounds):
        buffer = made(EpisodeBuffer, algorithm="pg", discount_factor=discount)
        buffer.restore(types.SimpleNamespace(buffer=saved), ())
        for batch in passed(buffer, each, iteration):
            assert batch.terminated[-1].all()
            last_rewards |= zip(batch.log_prob[0], batch.reward[-1], strict=True)
        saved = buffer.save()
    expected = {n: return_from(n // 2 * 4 + 3, n % 2) for n in range(24)}
    assert last_rewards == pytest.approx(expected, abs=1e-4)


def test_episodes_that_never_end_are_refused_before_they_fill_the_memory():
    settings = {"algorithm": "pg", "discount_factor": 1, "replay_capacity": 5}
    buffer = made(EpisodeBuffer, **settings)
    with pytest.raises(FatalError, match="waiting for their episodes to end"):
        [passed(buffer, numbered(i), i) for i in range(3)]


def replay(**changes):
    """A buffer of 6 sequences, which gives 1,000 at a time."""
    base = {"algorithm": "dqn", "replay_capacity": 24, "samples_per_insert": 500}
    return made(ReplayBuffer, **base | changes)


def test_nothing_is_sampled_during_the_burn_in_and_the_oldest_make_way():
    buffer = replay(initial_collect_steps=16)
    batches = [passed(buffer, numbered(min(i, 5)), i) for i in range(12)]
    assert [len(each) for each in batches[:4]] == [0, 1, 1, 1]
    assert batches[1][0].reward.shape == (4, 1000)
    assert set(batches[1][0].log_prob[0]) == {0, 1, 2, 3}
    assert set(batches[-1][0].log_prob[0]) == {10, 11}


@pytest.mark.parametrize("odd", [9.0, np.inf, np.nan, -1.0])
def test_priorities_sway_sampling_weights_undo_that_and_bad_ones_freeze_nothing(odd):
    buffer = replay(priority_exponent=0.5, importance_exponent=1, initial_collect_steps=0)
    for iteration in range(40):
        rng = np.random.default_rng(iteration)
        (batch,) = (
            passed(buffer, numbered(iteration), iteration)
            if iteration < 3
            else [buffer.sample(rng)]
        )
        is_odd = batch.log_prob[0] % 2 == 1
        buffer.update_priorities({"priorities": np.where(is_odd, odd, 1.0)})
    share = {9.0: 0.75, np.inf: 1.0}.get(odd, 0.0)
    assert is_odd.mean() == pytest.approx(share, abs=0.05)
    if odd == 9:
        np.testing.assert_allclose(batch.weight[0][0], np.where(is_odd, 1 / 3, 1), rtol=1e-5)


def stored(buffer, iteration):
    """The parts of a checkpoint that a buffer reads."""
    unused = dict.fromkeys(["variables", "policies", "shards", "observations", "recent_episodes"])
    unused |= dict.fromkeys(["recent_info", "fixed_settings", "platform"])
    return TrainState(**unused, buffer=buffer.save(), iteration=iteration, rows_added=2 * iteration)


@given(st.integers(1, 9), st.sampled_from([0, 0.6]), st.sampled_from([8, 24, 28, 400]))
def test_a_buffer_refilled_from_the_log_gives_the_same_batches(stop, exponent, capacity):
    def advance(buffer, iteration):
        (batch,) = passed(buffer, numbered(iteration), iteration)
        buffer.update_priorities(
            {"priorities": np.random.default_rng(iteration).exponential(size=1000)}
        )
        return batch

    settings = {"priority_exponent": exponent, "replay_capacity": capacity}
    buffer, resumed = (replay(**settings, initial_collect_steps=0) for _ in range(2))
    with tempfile.TemporaryDirectory() as place:
        log = ReplayLog(LocalFolder(place), numbered(0), capacity // 4, end=0)
        for iteration in range(stop):
            advance(buffer, iteration)
            log.add(buffer.take_new_rows())
            log.save()
            log.prune()
        assert len(os.listdir(f"{place}/replay")) == min(stop, -(-capacity // 8))
        rows = ReplayLog(LocalFolder(place), numbered(0), capacity // 4, end=2 * stop).load()
        assert not resumed.restore(stored(buffer, stop), rows).unrepeatable
    for iteration in range(stop, stop + 3):
        np.testing.assert_equal(advance(resumed, iteration), advance(buffer, iteration))
        assert resumed.metrics() == buffer.metrics()


def test_a_resume_that_lacks_rows_samples_the_rest_and_is_not_called_repeatable():
    buffer = replay(initial_collect_steps=0)
    progress = buffer.restore(stored(buffer, 2), [(0, numbered(0).to_rows())])
    assert progress.unrepeatable
    (batch,) = passed(buffer, numbered(2), 2)
    assert set(batch.log_prob[0]) == {0, 1, 4, 5}


def test_samples_follow_the_seed():
    buffers = [replay(initial_collect_steps=0, seed=seed) for seed in (1, 1, 2)]
    first, again, other = (passed(buffer, numbered(0), 0)[0].log_prob for buffer in buffers)
    assert (first == again).all() and (first != other).any()


@given(st.integers(0, 2**31), st.integers(1, 5000))
def test_a_sum_tree_draws_in_proportion_and_never_a_weight_of_zero(seed, size):
    rng, tree, weights = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    tree.set(np.arange(size), 1e12 * rng.random(size))  # It must leave no trace.
    slots = np.unique(rng.integers(size, size=8))
    weights[slots] = 1e-6 * (0.1 + rng.random(len(slots)))
    tree.set(np.arange(size), weights)
    shares = np.bincount(tree.draw(rng, 20_000), minlength=size) / 20_000
    assert not shares[weights == 0].any()
    np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.02)


def test_rows_past_the_checkpoint_and_damaged_parts_are_left_out(tmp_path, caplog):
    folder = LocalFolder(str(tmp_path))
    log = ReplayLog(folder, numbered(0), 100, end=0)
    for first in range(0, 16, 4):
        log.add(np.concatenate([numbered(first // 2 + i).to_rows() for i in (0, 1)]))
        log.save()
    next((tmp_path / "replay").glob("rows-000000000004-*")).write_bytes(b"cut sho")
    with caplog.at_level(logging.WARNING):
        parts = [
            (first, numbered(0).from_rows(rows).log_prob[0].tolist())
            for first, rows in ReplayLog(folder, numbered(0), 100, 10).load()
        ]
    assert parts == [(0, [0, 1, 2, 3]), (8, [8, 9])]
    assert "is damaged" in caplog.text and len(folder.names_in("replay")) == 3


def test_sequences_whose_episode_was_lost_are_dropped():
    buffer = made(EpisodeBuffer, algorithm="pg", envs_per_shard=1)
    assert not passed(buffer, numbered(0), 0)
    rollouts = [RolloutSummary({}, (), {}, {}, continued) for continued in (True, False)]
    last = numbered(1)
    last.terminated[0] = True
    assert not passed(buffer, last, 1, rollouts)
    assert buffer.example.from_rows(buffer.save()["rows"]).log_prob[0].tolist() == [0, 2, 3]


def test_rows_stored_before_sequences_gained_a_field_get_its_default(tmp_path):
    folder, old = LocalFolder(str(tmp_path)), numbered(3)
    log = ReplayLog(folder, old, 100, end=0)
    log.add(old.to_rows())
    log.save()
    # The new column lies between others, and its default is not zero.
    example = numbered(0)._replace(observation=(*old.observation, np.ones((4, 2, 5), np.float32)))
    ((_, rows),) = ReplayLog(folder, example, 100, end=2).load()
    np.testing.assert_equal(example.from_rows(rows), old._replace(observation=example.observation))


def test_a_field_that_sequences_lost_is_dropped_and_rows_without_a_layout_are_read():
    today = numbered(3)
    wider = today._replace(weight=(np.full((1, 2), 7, np.float32),))
    narrowed = row_layout.convert(wider.to_rows(), row_layout.describe(wider), numbered(0))
    np.testing.assert_equal(narrowed, today.to_rows())
    np.testing.assert_equal(row_layout.convert(today.to_rows(), None, wider), wider.to_rows())


def test_rows_whose_field_has_another_type_are_refused_by_name(tmp_path):
    folder, old = LocalFolder(str(tmp_path)), numbered(0)
    log = ReplayLog(folder, old, 100, end=0)
    log.add(old.to_rows())
    log.save()
    with pytest.raises(FatalError, match="its reward is not int32"):
        list(ReplayLog(folder, old._replace(reward=old.reward.astype(np.int32)), 100, 2).load())


@given(st.lists(st.integers(0, 7), min_size=1, max_size=8), st.integers(1, 12))
def test_the_log_keeps_the_newest_rows_however_many_each_round_adds(counts, capacity):
    rows = np.concatenate([numbered(i).to_rows() for i in range(28)])[: sum(counts)]
    with tempfile.TemporaryDirectory() as place:
        log = ReplayLog(LocalFolder(place), numbered(0), capacity, end=0)
        for part in np.split(rows, np.cumsum(counts)[:-1]):
            log.add(part)
        log.save()
        parts = ReplayLog(LocalFolder(place), numbered(0), capacity, len(rows)).load()
        np.testing.assert_equal(np.concatenate([rows[:0], *dict(parts).values()]), rows[-capacity:])


def test_a_round_may_add_no_rows_or_several_lots_of_them():
    buffer, none = replay(initial_collect_steps=0), empty_sequence(SPACES, (), 4, 0)
    for sequences in (numbered(0), none, numbered(1)):
        buffer.add(Collected(sequences), 0)
    assert numbered(0).from_rows(buffer.take_new_rows()).log_prob[0].tolist() == [0, 1, 2, 3]
    assert next(buffer.batches(0)) and buffer.metrics()["batch_age"] == 0
