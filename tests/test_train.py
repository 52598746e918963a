"""`distrl train`, as users meet it."""

import hashlib
import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from distrl.replay.security import ports
from distrl.storage import checkpoints
from distrl.storage.files import open_folder
from tests.commands import REPOSITORY, Commands, has_ended, wait_for

HOPPER, SMALL = Commands.HOPPER, Commands.SMALL


def sample(name):
    return (*SMALL, f"--env_name=tests.sample_envs:{name}-v0")


def events(folder):
    return EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()


def test_the_console_says_what_matters_and_nothing_else(finished_run):
    lines = [x for x in finished_run.first.stdout.splitlines() if "scored higher" not in x]
    first, reading, preset, *progress, summary, policy = lines
    assert reading == "Reading observation as 11 numbers, normalized."
    assert preset.startswith("Preset hopper, under your flags: --")
    assert all(word in first for word in ("CPU", "mujoco.batch", "batch 128", "7,680 steps"))
    assert all(re.match(r" *\d+% [\d,]+ steps  return", line) for line in progress)
    assert summary.startswith("Finished: 7,680 steps")
    assert policy == f"Policy: {finished_run.root}/policies/greedy_policy"
    assert finished_run.first.stderr == ""
    assert sorted(os.listdir(finished_run.folder))[-1] == "run"
    assert not (finished_run.folder / "MUJOCO_LOG.TXT").exists()


def test_the_run_folder_has_every_record(finished_run):
    lines, result = finished_run.lines(), finished_run.result
    counts = [(line["iteration"], line["env_steps"], line["train_steps"]) for line in lines]
    assert counts == [(i, 128 * i, 8 * i) for i in range(1, 61)]
    assert lines[-1]["train_return"] > 2 * next(
        x["train_return"] for x in lines if x["train_return"]
    )
    evaluations = finished_run.lines("eval.jsonl")
    assert [line["train_steps"] for line in evaluations] == [0, 160, 320, 480]
    assert (result["env_steps"], result["eval_return"]) == (7_680, evaluations[-1]["eval_return"])
    assert json.loads((finished_run.root / "config.json").read_text())["env_name"] == "Hopper-v5"
    roles = {"train", "replay", "learner", "actor-0", "actor-1", "evaluator"}
    assert {log.stem for log in (finished_run.root / "logs").iterdir()} == roles

    train = events(finished_run.root / "train")
    wanted = {"train_return", "train_episode_length", "policy_loss", "value_loss", "kl"}
    wanted |= {"clip_fraction", "explained_variance", "policy_lag", "wait_secs", "compute_secs"}
    assert wanted <= set(train.Tags()["scalars"]) and not train.Tags()["histograms"]
    assert [point.step for point in train.Scalars("kl")] == [128, 3200, 6400, 7680]
    assert len(events(finished_run.root / "eval").Scalars("eval_return")) == 4


def test_the_normalizer_counts_each_real_step_once(distrl):
    distrl.train(*sample("Counter"), "--num_iterations=5", "--policy_lag=1")
    progress = checkpoints.load_newest(open_folder(str(distrl.root)))
    assert progress.observations.size == 5 * 128
    # Each environment observed 0, 1, 2, 3, 4 sixteen times, and never the final 5.
    assert (progress.observations.mean[0], progress.observations.variance[0]) == pytest.approx(
        (2, 2)
    )
    assert progress.policy["normalizer/mean"][0] == 2
    assert [line["policy_lag"] for line in distrl.lines()] == [0, 1, 1, 1, 1]


@pytest.mark.parametrize("actors", [1, 4])
def test_the_weights_do_not_depend_on_the_number_of_actors(distrl, finished_run, actors):
    distrl.train(*HOPPER, f"--num_actors={actors}")
    distrl.assert_same_as(finished_run)
    assert list(distrl.result["shard_rounds_by_actor"].values()) == [240 // actors] * actors


def test_gymnasium_environments_repeat_too_and_the_seed_matters(distrl):
    hashes = []
    for number, flag in enumerate(["--num_actors=1", "--num_actors=3", "--seed=2"]):
        distrl.root = distrl.folder / f"run{number}"
        distrl.train(*SMALL, "--env_name=CartPole-v1", "--num_iterations=4", flag)
        hashes.append(distrl.result["weights_sha256"])
    assert hashes[0] == hashes[1] != hashes[2]


def test_exports_load_without_distrl_and_act_as_the_trained_policy(finished_run):
    code = """if True:
        import json, sys
        sys.modules["distrl"] = None
        import numpy as np
        from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy
        from tf_agents.trajectories import time_step
        report = {}
        for name in ("greedy", "collect", "best"):
            policy = SavedModelPyTFEagerPolicy(f"{name}_policy", load_specs_from_pbtxt=True)
            steps = [time_step.restart(np.full(11, 0.3, dtype)) for dtype in "fd" * 100]
            report[name] = {
                "actions": [policy.action(step).action.tolist() for step in steps],
                "train_step": int(policy.get_train_step()),
                "return": float(policy.get_metadata()["eval_return"].numpy()),
            }
        print(json.dumps(report))
    """
    policies = finished_run.root / "policies"
    run = subprocess.run([sys.executable, "-c", code], cwd=policies, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    greedy, collect, best = json.loads(run.stdout).values()

    weights = checkpoints.load_newest(open_folder(str(finished_run.root))).policy
    x = ((0.3 - weights["normalizer/mean"]) * weights["normalizer/scale"]).clip(-10, 10)
    for layer in range(3):
        x = (np.where(x > 0, x, np.expm1(x)) if layer else x) @ weights[f"policy/{layer}/kernel"]
        x += weights[f"policy/{layer}/bias"]
    np.testing.assert_allclose(greedy["actions"], [x.clip(-1, 1)] * 200, atol=1e-5)
    assert np.abs(collect["actions"]).max() == 1 and np.std(collect["actions"], axis=0).max() > 0.1
    assert greedy["train_step"] == collect["train_step"] == 480
    top = max(finished_run.lines("eval.jsonl"), key=lambda line: line["eval_return"])
    assert (best["train_step"], best["return"]) == (top["train_steps"], top["eval_return"])
    digest = hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights)))
    assert digest.hexdigest() == finished_run.result["weights_sha256"]


def test_discrete_actions_are_learned_exported_and_played(distrl):
    flags = ("--num_iterations=50", "--debug_summaries", "--summarize_grads_and_vars")
    trained = distrl.train(*sample("Choice"), *flags, "--eval_interval=0", "--num_actors=5")
    assert "Raise --num_envs or lower --envs_per_shard" in trained.stderr
    assert distrl.result["eval_return"] is None and not distrl.lines("eval.jsonl")
    histograms = set(events(distrl.root / "train").Tags()["histograms"])
    assert {"debug/advantages", "gradients/policy/0/kernel", "variables/value/2/bias"} <= histograms
    played = distrl.start("eval", f"--root_dir={distrl.root}", "--eval_episodes=20").wait()
    assert "20 episodes: mean return 1.00 " in played.stdout and played.stderr == ""
    distrl.start("eval", f"--root_dir={distrl.root}", "--policy=best").refused("no evaluation")


def test_two_replicas_train_as_one_does(distrl):
    weights = []
    for flags in [(), ("--strategy=mirrored", "--num_replicas=2")]:
        distrl.root = distrl.folder / f"run{len(flags)}"
        distrl.train(*sample("Counter"), "--num_iterations=3", "--eval_interval=0", *flags)
        weights.append(checkpoints.load_newest(open_folder(str(distrl.root))).policy)
    for name, expected in weights[0].items():
        np.testing.assert_allclose(weights[1][name], expected, rtol=1e-3, atol=1e-4)


def test_signals_checkpoint_and_stop_everything_and_resuming_is_exact(distrl, finished_run):
    flags = HOPPER
    for number, iteration in [(signal.SIGINT, 5), (signal.SIGTERM, 20)]:
        run = distrl.start_train(*flags)
        distrl.reaches(iteration)
        children = run.children()
        run.signal(number) if number == signal.SIGINT else run.process.send_signal(number)
        run.wait(128 + number)
        wait_for(lambda ours=children: all(map(has_ended, ours)), "the children to end", secs=2)
        assert f"Saved at {distrl.lines()[-1]['env_steps']:,} steps" in run.stdout
        flags = ()  # From here on they come from config.json.
    assert "Resuming at" in distrl.train().stdout
    distrl.assert_same_as(finished_run)
    times = [line["wall_secs"] for line in distrl.lines()]
    assert times == sorted(times)
    steps = [point.step for point in events(distrl.root / "train").Scalars("kl")]
    assert steps == [point.step for point in events(finished_run.root / "train").Scalars("kl")]


def test_raising_the_budget_continues_and_keeps_what_was_there(distrl, finished_run):
    shutil.copytree(finished_run.root, distrl.root)
    notes = [
        distrl.root / place / "notes.txt"
        for place in (".", "checkpoints", "policies/greedy_policy")
    ]
    for note in notes:
        note.write_text("mine")
    assert "Already finished" in distrl.train(*HOPPER).stdout
    distrl.start_train("--num_envs=16").refused("--num_envs cannot change", "8", "16")
    distrl.start_train("--num_iterations=3").refused("--num_iterations is below")
    saved = (distrl.root / "config.json").read_text()
    (distrl.root / "config.json").write_text(saved.replace('"seed": 1', '"seed": 2'))
    distrl.start_train("--num_iterations=80").refused("--seed cannot change")
    (distrl.root / "config.json").write_text(saved)

    run = distrl.train("--total_env_steps=10240", "--checkpoints_at=8000")
    rate = json.loads(saved)["learning_rate"] / 4
    assert f"learning rate is now {rate:.3g}" in run.stdout and "10,240 steps" in run.stdout
    assert len(distrl.lines()) == 80 and all(note.read_text() == "mine" for note in notes)
    earlier = distrl.root / "finished/7680"
    assert json.loads((earlier / "result.json").read_text()) == finished_run.result
    index = "policies/greedy_policy/variables/variables.index"
    assert (earlier / index).read_bytes() == (finished_run.root / index).read_bytes()
    assert (earlier / index).read_bytes() != (distrl.root / index).read_bytes()
    assert (distrl.root / "checkpoints/kept/distrl-000000008064.npz").exists()


def test_mistakes_are_refused_before_a_run_is_started(distrl):
    distrl.start_train("--env_name=HalfCheetah-v2").refused("HalfCheetah-v5")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        distrl.start_train(f"--reverb_port={taken.getsockname()[1]}").refused("already in use")
    assert not distrl.root.exists()
    distrl.start_train("--env_name=tests.sample_envs:Countr-v0").refused("Counter-v0")
    assert not (distrl.root / "config.json").exists()
    distrl.start("train", "--root_dir=/proc/distrl").refused("Cannot write /proc/distrl")
    distrl.start("trian").refused("Did you mean train")


def test_a_folder_in_use_is_refused_and_its_run_goes_on(distrl):
    distrl.start_train(*sample("Sleepy"))
    distrl.reaches(1)
    distrl.start_train().refused("in use")
    port = ports.pick_free()
    distrl.start("learner", f"--root_dir={distrl.root}", f"--reverb_port={port}").refused("in use")
    distrl.advances()
    status = distrl.start("status", f"--root_dir={distrl.root}").wait().stdout
    assert all(word in status for word in ("actor-0", "training_table", "Policy lag", "Bottleneck"))


@pytest.mark.parametrize(
    ("name", "words"),
    [("NanObservation", "observation[1] is nan"), ("HugeReward", "Training diverged")],
)
def test_nothing_infinite_is_ever_saved(distrl, name, words):
    distrl.start_train(*sample(name), "--eval_interval=0").refused(words)
    progress = checkpoints.load_newest(open_folder(str(distrl.root)))
    assert 0 < progress.iteration == len(distrl.lines()) <= 6
    saved = [*progress.variables.values(), *progress.observations]
    assert all(np.isfinite(array).all() for array in saved)


def test_an_environment_that_keeps_raising_ends_the_run_with_its_traceback(distrl):
    error = distrl.start_train(*sample("Raising")).wait(1).stderr
    assert 'sample_envs.py", line' in error and "Restarting actor-" in error
    assert re.search(r"actor-\d+ has failed 3 times.*the simulator broke", error.splitlines()[-1])


def test_a_run_that_never_trained_gives_way_to_another(distrl):
    run = distrl.start_train(*sample("VerySlow"), "--eval_interval=0")
    wait_for((distrl.root / "policies/collect_policy/policy_specs.pbtxt").exists, "an export")
    run.signal(signal.SIGINT)
    run.wait(130)
    distrl.train(*sample("Choice"), "--num_iterations=2")
    assert "Choice" in distrl.start("eval", f"--root_dir={distrl.root}").wait().stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_environment_s_own_processes_and_temporary_files_do_not_outlive_the_run(
    distrl, monkeypatch, number
):
    (scratch := distrl.folder / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    run = distrl.start_train(*sample("Spawning"), "--total_env_steps=1e9")
    wait_for(lambda: distrl.lines() and distrl.lines("eval.jsonl"), "an evaluation")
    descendants = run.children()
    assert sum(each.name() == "sleep" for each in descendants) >= 8
    run.signal(number)
    wait_for(lambda: all(map(has_ended, descendants)), "every process to end", secs=10)
    if number == signal.SIGINT:
        assert not list(scratch.iterdir())


def test_only_the_learner_may_open_an_accelerator(distrl, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    monkeypatch.setenv("NEXT_PLUGGABLE_DEVICE_USE_C_API", "false")
    distrl.train(*sample("Hardware"), "--num_iterations=1", "--num_actors=1")
    seen = {path.stem: json.loads(path.read_text()) for path in distrl.folder.glob("*.json")}
    hidden = ["", "0", None]
    assert seen == {"learner": ["7", None, "false"], "actor-0": hidden, "evaluator": hidden}


def test_a_terminal_gets_a_progress_bar(distrl):
    master, terminal = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "distrl",
        "train",
        f"--root_dir={distrl.root}",
        *sample("Choice"),
        "--num_iterations=30",
    ]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with psutil.Popen(command, stdout=terminal, cwd=REPOSITORY, env=environment) as process:
        shown, deadline = b"", time.monotonic() + 120
        while b"Policy:" not in shown and time.monotonic() < deadline:
            shown += os.read(master, 4096)
        assert process.wait(30) == 0
    assert "━" in shown.decode() and b"steps/s" in shown and b"left" in shown
