"""`distrl train` under kills, hangs and damage."""

import os
import signal
import subprocess

import pytest

from experiments.soak import faults, hosts
from tests.commands import Commands, has_ended, wait_for

HOPPER, SMALL = Commands.HOPPER, Commands.SMALL


def test_every_role_is_restarted_by_name_and_nothing_changes(distrl, finished_run):
    run = distrl.start_train(*HOPPER, "--num_actors=2", "--checkpoint_interval_secs=0.1")
    for iteration, name in zip(
        (1, 6, 12, 18), ("actor-1", "replay", "learner", "evaluator"), strict=True
    ):
        distrl.reaches(iteration)
        run.child(name).kill()
        run.says(f"Restarting {name}: killed by SIGKILL")
    distrl.reaches(26)
    run.child("replay").children()[0].kill()
    run.says("Restarting the replay service: killed by SIGKILL")
    run.wait()
    distrl.assert_same_as(finished_run)


def test_a_killed_supervisor_leaves_no_orphan_and_damage_is_survived(distrl, finished_run):
    run = distrl.start_train(*HOPPER, "--checkpoint_interval_secs=0")
    distrl.reaches(15)
    children = run.children()
    run.process.kill()
    wait_for(lambda: all(map(has_ended, children)), "the children to end", secs=10)
    newest = max((distrl.root / "checkpoints").glob("*.npz"))
    newest.write_bytes(newest.read_bytes()[:5000])
    assert f"{newest} is damaged" in distrl.train().stderr
    distrl.assert_same_as(finished_run)


def test_a_blocked_step_and_a_frozen_role_are_hangs(distrl):
    flags = ("--env_name=tests.sample_envs:HangingOnce-v0", "--step_timeout_secs=3")
    run = distrl.start_train(*SMALL, *flags, "--num_actors=1", "--total_env_steps=1e9")
    run.says("Restarting actor-0: tests.sample_envs:HangingOnce-v0 hung")
    assert "sample_envs.py" in run.stderr
    run.says("started new episodes")
    run.child("replay").send_signal(signal.SIGSTOP)
    run.says("Restarting replay: hung")
    distrl.advances()


def test_a_slow_simulator_is_not_taken_for_a_dead_one(distrl):
    flags = ("--num_envs=4", "--collect_sequence_length=3", "--minibatch_size=None")
    flags += ("--num_iterations=1", "--eval_interval=0", "--step_timeout_secs=3")
    assert distrl.train("--env_name=tests.sample_envs:VerySlow-v0", *flags).stderr == ""
    assert distrl.result["exactly_repeatable"]


def test_a_full_disk_is_named_and_loses_nothing(distrl, finished_run):
    distrl.root.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", distrl.root]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("Mounting a small disk takes root.")
    try:
        run = distrl.start_train(*HOPPER, "--num_iterations=1e6", "--checkpoint_interval_secs=0")
        wait_for(lambda: distrl.lines("eval.jsonl") and distrl.lines(), "an export")
        filler = distrl.root / "filler"
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}"], capture_output=True)
        run.refused("No space left on device")
        distrl.start("eval", f"--root_dir={distrl.root}").wait()
        os.remove(filler)
        saved = len(distrl.lines())
        run = distrl.start_train()
        distrl.reaches(saved + 3)
        assert "Resuming at" in run.stdout and run.stderr == ""
    finally:
        subprocess.run(["umount", "--lazy", distrl.root], check=True)


def test_a_run_on_an_object_store_resumes_exactly(distrl, finished_run):
    def start(*arguments):
        root = f"--root_dir=file://{distrl.root}"
        return distrl.start(*arguments, root, module="tests.object_store")

    run = start("train", *HOPPER)
    run.says("steps  return")
    run.signal(signal.SIGTERM)
    run.wait(143)
    assert "Resuming at" in start("train").wait().stdout
    distrl.assert_same_as(finished_run)
    assert "mean return" in start("eval").wait().stdout
    assert "Checkpoint at" in (distrl.root / "logs/learner.log").read_text()


def test_a_short_soak_with_prioritized_replay_on_several_hosts(tmp_path, monkeypatch):
    if not hosts.available():
        pytest.skip("Network namespaces take root.")
    monkeypatch.setattr(faults, "_OUTAGE_SECS", (0.3, 1.0))  # Other tests have long outages.
    soak = faults.Soak(tmp_path, seed=1, iterations=60)
    soak.run("apex_dqn", lag=1, spread=True, max_faults=4)
    assert soak.runs[0]["faults"] >= 3
