"""Users' own spaces, networks, schedules and weights, through the real roles."""

import contextlib
import json
import os
import signal

import numpy as np
import psutil
import pytest

from distrl.acting import scores
from distrl.algorithms import resolve
from distrl.core.rollout_summary import RolloutSummary
from distrl.core.train_state import TrainState
from distrl.replay.security import ports
from distrl.storage import checkpoints
from distrl.storage.files import open_folder
from tests.commands import REPOSITORY, Commands, has_ended, wait_for

CUE = "--env_name=tests.sample_tasks:Cue"


def newest(root):
    return checkpoints.load_newest(open_folder(str(root)))


def test_nested_spaces_and_a_keras_torso_train_resume_evaluate_and_play(distrl):
    kwargs = json.dumps({"observation": "nested", "action": "nested", "delay": 2})
    distrl.train(
        *Commands.SMALL,
        *(CUE, f"--env_kwargs={kwargs}", '--eval_env_kwargs={"pay": 0, "delay": 4}'),
        *("--network=lstm", "--torso=tests.sample_tasks:torso", "--use_previous_action"),
        *("--optimizer=rmsprop", "--entropy_schedule=piecewise(0:0.4, 512:0)"),
        "--num_iterations=2",
    )
    distrl.train("--num_iterations=4")
    lines, evaluation = distrl.lines(), distrl.lines("eval.jsonl")[-1]
    assert [line["entropy_weight"] for line in lines] == pytest.approx([0.4, 0.3, 0.2, 0.1])
    assert lines[-1]["final_info/age"] == 3 and 0 <= lines[-1]["final_info/is_success"] <= 1
    assert lines[-1]["info/age"] == pytest.approx(2, abs=0.1) and "info/note" not in lines[-1]
    evaluated = [evaluation[name] for name in ("eval_return", "info/age", "final_info/age")]
    assert evaluated == [0, 3, 5]
    assert "mean length 5.0" in distrl.start("eval", f"--root_dir={distrl.root}").wait().stdout


def left_behind(running):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(process.pid) == running.process.pid and not has_ended(process):
                found.append(process)
    return found


def test_an_async_vector_env_works_in_commands_that_are_one_process(distrl):
    """There its workers come from a fork server, which is Python 3.14's default."""
    task, port = "--env_name=tests.sample_envs:in_processes", ports.pick_free()
    root, small = f"--root_dir={distrl.root}", ("--num_envs=2", "--collect_sequence_length=16")
    flags = (*small, "--minibatch_size=32", "--num_iterations=2", "--eval_episodes=2")
    commands = [
        distrl.start("learner", root, task, *flags, f"--reverb_port={port}", fresh=True),
        distrl.start("actor", f"--replay_buffer_server_address=localhost:{port}", fresh=True),
        distrl.start("check", task, fresh=True),
    ]
    commands[0].wait()
    commands.append(distrl.start("eval", root, fresh=True))
    assert "mean return" in commands[-1].wait().stdout and distrl.result["env_steps"] == 64
    for running in commands:
        running.wait()
        wait_for(lambda running=running: not left_behind(running), "its workers to end", 10)
        assert "Warning" not in running.stderr and "Traceback" not in running.stderr


def test_a_py_environment_trains_with_a_keras_torso(distrl):
    task = ("--env_name=tests.test_envs:tf_agents_env", '--env_kwargs={"discount": 0.0}')
    torso = "--torso=tests.sample_tasks:dict_torso"
    distrl.train(*Commands.SMALL, *task, torso, "--num_iterations=2", "--optimizer=adam")
    assert distrl.result["env_steps"] == 256 and distrl.result["eval_return"] is not None


def test_memory_frames_and_an_adapted_rate_resume_exactly(distrl, tmp_path_factory):
    flags = (*Commands.SMALL, "--env_name=Hopper-v5", "--network=transformer", "--frame_stack=2")
    flags += ("--use_previous_reward", "--target_kl=0.01", "--policy_lag=1", "--soft_horizon=11")
    flags += ("--eval_interval=0",)
    distrl.train(*flags, "--num_iterations=3", "--num_actors=2")
    distrl.train("--num_iterations=6")
    with Commands(tmp_path_factory.mktemp("straight")) as straight:
        straight.train(*flags, "--num_iterations=6", "--num_actors=1")
        distrl.assert_same_as(straight)
    assert distrl.lines()[-1]["train_episode_length"] <= 11


def test_a_warm_start_takes_weights_and_normalizer_but_no_optimizer(distrl, finished_run):
    flags = (*Commands.SMALL, "--env_name=Hopper-v5", f"--warmstart_path={finished_run.root}")
    distrl.start_train(*flags, "--actor_fc_layers=8").refused("another network", "policy/0/bias")
    distrl.start_train(*flags, "--activation=relu").refused("--activation is elu there")
    distrl.train(*flags, "--num_iterations=1", "--learning_rate_schedule=0", "--optimizer=soap")
    source, warm = newest(finished_run.root), newest(distrl.root)
    for name in ("policy/0/kernel", "policy/log_std", "value/1/kernel"):
        np.testing.assert_array_equal(warm.variables[name], source.variables[name])
    assert warm.variables["value/target_rate"] == 0.5  # As after any first batch.
    assert warm.observations.size == source.observations.size + 128
    assert warm.variables["soap/decays"][0] == pytest.approx(0.9**8)
    assert distrl.lines("eval.jsonl")[0]["eval_return"] == finished_run.result["eval_return"]


def test_a_warm_start_has_the_layers_of_a_run_made_with_other_defaults(distrl):
    stored = REPOSITORY / "tests/data/format_1"
    task = json.loads((stored / "config.json").read_text())["env_name"]
    flags = (f"--env_name={task}", f"--warmstart_path={stored}", "--learning_rate_schedule=0")
    distrl.train(*Commands.SMALL, *flags, "--num_iterations=1")
    source, warm = newest(stored), newest(distrl.root)
    assert warm.fixed_settings["activation"] == "tanh"
    np.testing.assert_array_equal(
        warm.variables["value/0/kernel"], source.variables["value/0/kernel"]
    )


def test_kernels_come_from_a_file_of_their_shape(distrl):
    flags = (*Commands.SMALL, CUE, "--num_iterations=1", "--learning_rate_schedule=0")
    np.save(distrl.folder / "first.npy", np.ones((2, 64)))
    distrl.start_train(*flags, "--initializer=first.npy").refused("(2, 64)", "(1, 64)")
    np.save(distrl.folder / "first.npy", np.ones((1, 64)))
    distrl.train(*flags, "--initializer=first.npy")
    assert (newest(distrl.root).variables["policy/0/kernel"] == 1).all()


def test_a_batch_that_cannot_fit_in_memory_is_refused_with_its_size(distrl):
    flags = ("--num_envs=8192", "--collect_sequence_length=4096", "--env_name=ALE/Pong-v5")
    distrl.start_train(*flags).refused("33,554,432 steps, which is 441.", "allows")
    assert not (distrl.root / "config.json").exists()


def test_stopping_exports_the_policy_that_was_saved_and_other_spaces_are_refused(
    distrl, monkeypatch
):
    flags = ("--env_name=tests.sample_envs:DependsOnHost-v0", "--policy_save_interval=0")
    running = distrl.start_train(*Commands.SMALL, *flags)
    wait_for(lambda: distrl.lines("eval.jsonl") and distrl.lines(), "the first evaluation")
    running.signal(signal.SIGINT)
    running.wait(130)
    played = distrl.start("eval", f"--root_dir={distrl.root}").wait().stdout
    assert f"policy at {newest(distrl.root).env_steps:,} steps" in played
    monkeypatch.setenv("ACTION_LIMIT", "5")
    distrl.start_train().refused("This run has observations", "now has")


def test_success_that_is_only_reported_when_true_is_still_a_rate():
    def outcome(**final_info):
        return RolloutSummary({}, np.zeros((2, 4)), final_info, {}, True)

    config = resolve.from_dict({"num_envs": 1, "minibatch_size": 64})
    progress = TrainState({}, {}, [], None, np.empty((0, 3)), {}, {}, "")
    for each in (outcome(), outcome(is_success=np.array([1, np.nan])), outcome(), outcome()):
        progress = scores.with_episodes(progress, [each], config)
    assert scores.metrics(progress, [], 1)["final_info/is_success"] == 1 / 8
