"""Environments with odd keys, wrappers, masks and state are trained rightly, or refused by name."""

import copy

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distrl as api
from distrl.acting import scores
from distrl.acting.env_runner import EnvRunner
from distrl.algorithms import resolve
from distrl.config.env_config import EnvConfig
from distrl.core.environment import DIVERGED
from distrl.core.rollout_summary import RolloutSummary
from distrl.envs import loading
from distrl.envs.checks import audit, trial
from distrl.errors import FatalError
from distrl.export.exporter import Exporter
from distrl.export.formats import FORMATS
from distrl.export.portable import Portable
from distrl.export.saved import LoadedPolicy
from distrl.storage.files import LocalFolder
from tests import odd_tasks
from tests.in_process import Run
from tests.test_storage import progress

SMALL = {"num_envs": 8, "collect_sequence_length": 16, "minibatch_size": 64}


def load(name, stock=False, **env_kwargs):
    name = name if "-v" in name else f"tests.odd_tasks:{name}"
    return loading.load(EnvConfig(name, env_kwargs), stock=stock)


def started(task, count=2):
    episodes = EnvRunner(task, range(count), lambda: None)
    episodes.start(np.random.default_rng(0))
    return episodes


def push(episodes, steps=1, width=1):
    for _ in range(steps):
        step = episodes.step((np.ones((episodes.count, width)),), np.random.default_rng(0))
    return step


def exported(run, path):
    Exporter(run.policy, run.task.spaces, None).export(LocalFolder(str(path)), "", 0, 0, 0.0)
    return api.load_policy(path)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [[10, 2], ["X", "x"], ["0", "", (1, "a"), 0], ["a_b", "a/b"]])
def test_an_export_takes_and_gives_the_environment_s_own_keys(keys, tmp_path):
    with Run("tests.odd_tasks:Labelled", env_kwargs={"keys": keys}) as run:
        assert run.train(20_480, until=7.9) >= 7.9
    policy, env = exported(run, tmp_path), odd_tasks.Labelled(keys)
    observation, _ = env.reset(seed=0)
    for _ in range(env.guesses):
        action = policy(observation)
        assert env.action_space.contains(action)
        observation, reward, *_ = env.step(action)
        assert reward == 1
    graph, onnx = Portable(LoadedPolicy(LocalFolder(str(tmp_path)), ""), None), FORMATS["onnx"]
    assert graph.check(onnx.open(onnx.write(graph))) < 1e-5


def test_what_an_environment_or_a_caller_does_to_an_action_changes_nothing(tmp_path):
    def collected(tidy):
        own = {"env_kwargs": {"tidy": tidy}, "use_previous_action": True}
        with Run("tests.odd_tasks:Scribbler", **own, **SMALL) as run:
            return run, run.collect().columns()

    run, columns = collected(tidy=True)
    np.testing.assert_equal(collected(tidy=False)[1], columns)
    run.policy.encoder.variables[1].assign(np.ones(3))

    def second_action(scribbled):
        policy = exported(run, tmp_path)
        policy([1.0, 0.0])[:] += scribbled
        return policy([1.0, 0.0])

    assert second_action(0) == second_action(5)


def test_an_export_has_a_signature_for_tensorflow_serving(tmp_path):
    import tensorflow as tf

    with Run("tests.odd_tasks:Doors", **SMALL) as run:
        exported(run, tmp_path)
    signatures = tf.saved_model.load(tmp_path).signatures
    assert (
        signatures["serving_default"].structured_outputs == signatures["action"].structured_outputs
    )


def test_a_choice_outside_its_space_is_named():
    with pytest.raises(FatalError, match="observation is 5, and its range is 0 to 2"):
        started(load("Miscounted"))


def test_a_running_normalizer_is_refused_however_deep_it_lies():
    with pytest.raises(FatalError, match="wrapped in NormalizeObservation"):
        trial.run(load("Holder"), 0, None, lambda: None)
    report = audit.audit(EnvConfig("tests.odd_tasks:Holder"), 2, 0, lambda: None)
    assert "NormalizeObservation" in str(report.violations)


@pytest.mark.parametrize(
    "name", ["NormalizeReward", "RecordEpisodeStatistics", "NormalizeObservation", "DictInfoToList"]
)
def test_a_vector_wrapper_that_mishandles_partial_resets_is_refused(name):
    with pytest.raises(FatalError, match=f"vector wrapper {name} cannot"):
        load("vector", wrapper=name)


def test_a_flat_mask_for_unsorted_keys_is_refused_and_a_dict_is_read_by_key():
    with pytest.raises(FatalError, match="Give a dict of masks"):
        started(load("Unsorted", as_dict=False))
    assert started(load("Unsorted", as_dict=True)).observation[0][0].tolist() == [1, 0, 0, 0, 1]


def test_the_trial_notices_randomness_that_the_seed_does_not_fix():
    assert trial.run(load("Doors"), 0, None, lambda: None).unrepeatable == ()
    (reason,) = trial.run(load("Unseeded"), 0, None, lambda: None).unrepeatable
    assert "different results for the same seed" in reason


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_the_training_return_does_not_favour_short_episodes(seed):
    """Half of the episodes earn 1 in 4 steps, and half earn nothing in 300."""
    rng, config = (
        np.random.default_rng(seed),
        resolve.from_dict({"num_envs": 400, "envs_per_shard": 400}),
    )
    lengths = rng.choice([4, 300], (400, 40))
    ends = lengths.cumsum(axis=1)
    so_far = copy.replace(progress(1), recent_episodes=np.empty((0, 3)), recent_info={})
    returns = []
    for start in range(0, 1280, 64):
        envs, _ = found = np.nonzero((start < ends) & (ends <= start + 64))
        won = lengths[found] == 4
        rows = np.column_stack([ends[found] - start, won, lengths[found], envs]).astype(float)
        outcome = RolloutSummary({}, rows, {"is_success": np.where(won, 1, np.nan)}, {}, True)
        so_far = scores.with_episodes(so_far, [outcome], config)
        metrics = scores.metrics(so_far, [outcome], 400)
        returns.append(metrics["train_return"])
        assert metrics.get("final_info/is_success") == metrics["train_return"]
    assert returns[0] is None
    assert all(abs(each - 0.5) < 0.12 for each in returns[6:])


def test_a_diverged_step_cuts_its_episode_and_is_left_out():
    episodes = started(load("Puck", blows_up_at=3))
    before = push(episodes, 2).observation[0].copy()
    step = push(episodes)
    assert (step.reward.tolist(), step.truncated.tolist()) == ([0, 1], [True, False])
    np.testing.assert_array_equal(step.observation[0][0], before[0])
    np.testing.assert_equal(step.info["place/x"][0], np.nan)
    assert step.info[DIVERGED].tolist() == [1, 0]
    assert DIVERGED not in push(episodes).info
    assert not len(scores.summarize(episodes.take_stats(), {}, True).episodes)


@pytest.mark.parametrize("name", ["HalfCheetah-v5", "cheetahs"])
def test_divergence_is_noticed_in_gymnasium_s_own_mujoco_environments(name):
    episodes = started(load(name, stock=True))
    envs = episodes._envs._envs if "-v" in name else episodes._envs._env.envs
    envs[1].unwrapped.data.qvel[0] = 1e20
    assert push(episodes, width=6).truncated.tolist() == [False, True]
    assert not push(episodes, width=6).truncated.any()


def test_a_robot_s_dicts_and_lists_are_saved():
    first, second = started(load("Puck")), started(load("Puck"))
    push(first, 5)
    assert second.restore(first.save()) == []
    np.testing.assert_equal(second.save(), first.save())
    assert (second._envs.task.counts, len(second._envs.task.history)) == ({"steps": 5}, 3)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ({}, {"mass": 2}, "The MuJoCo model"),
        ({}, {"weight": 5}, "__init__ sets were changed"),
        ({"hidden": True}, {"hidden": True}, "attribute tally changes, and is not saved"),
    ],
)
def test_a_resume_follows_an_edited_robot_and_says_so(before, after, words):
    first, second = started(load("Puck", **before)), started(load("Puck", **after))
    push(first, 5)
    (reason,) = second.restore(first.save())
    assert words in reason
    assert push(second).reward.tolist() == [after.get("weight", 1)] * 2


def test_the_check_does_not_call_a_resume_exact_that_loses_state():
    config = EnvConfig("tests.odd_tasks:Puck", {"hidden": True})
    report = audit.audit(config, 2, 0, lambda: None)
    assert not report.exact_resume and "tally" in report.not_exact_because[0]


def test_a_user_s_atari_id_keeps_its_settings():
    import ale_py  # noqa: F401 - It registers its entry point.
    import gymnasium

    for name, own in {"Quick": {"frameskip": 2}, "Hard": {"difficulty": 1}}.items():
        kwargs = {"game": "pong", **own}
        gymnasium.register(
            f"{name}Pong-v0", "ale_py.env:AtariEnv", max_episode_steps=50, kwargs=kwargs
        )
    quick, hard = load("QuickPong-v0"), load("HardPong-v0")
    assert (quick.simulator, quick.frames_per_sec, quick.max_episode_steps) == ("ale-py", 30, 50)
    assert (hard.simulator, hard.max_episode_steps) == ("gymnasium", 50)


def test_a_robot_with_ipc_contact_gets_the_batch_that_it_needs():
    spec = mujoco.MjSpec.from_string("""<mujoco><worldbody>
      <flexcomp name="cloth" type="grid" count="2 2 1" spacing=".1 .1 .1" dim="2" radius=".001">
        <edge equality="true"/>
      </flexcomp>
    </worldbody></mujoco>""")
    model = spec.compile()
    model.flex_ipc[:] = True
    task = type("Cloth", (odd_tasks.Puck,), {"__init__": api.BatchedTask.__init__})(2, model)
    assert task.sim.persistent
