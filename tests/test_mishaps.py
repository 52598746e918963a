"""Ordinary mishaps, and other people's folders, with real processes."""

import shutil
import signal

import pytest

from distrl.replay.security import ports
from distrl.storage import checkpoints
from distrl.storage.files import LocalFolder
from tests.commands import Commands, has_ended, wait_for

SMALL = (*Commands.SMALL, "--num_actors=1")
DOORS = (*SMALL, "--env_name=tests.odd_tasks:Doors")
FOREVER = "--num_iterations=1e7"


def saved_steps(root):
    return checkpoints.load_newest(LocalFolder(str(root))).env_steps


def test_a_default_run_has_a_curve_and_a_lost_export_is_made_again(distrl):
    output = distrl.train(*DOORS, "--num_iterations=20").stdout
    assert "Reading observation as 2 numbers" in output
    assert [line["iteration"] for line in distrl.lines("eval.jsonl")] == list(range(0, 21, 2))
    weights = distrl.result["weights_sha256"]
    (distrl.root / "policies/greedy_policy/saved_model.pb").unlink()
    (distrl.root / "metrics.jsonl").write_text("")
    assert "lacks the lines of 20" in distrl.train().stderr
    assert distrl.result["weights_sha256"] == weights
    assert "mean return 8.00" in distrl.start("eval", f"--root_dir={distrl.root}").wait().stdout
    (distrl.root / "result.json").write_text("{}")
    distrl.start_train().refused("result.json is damaged")


def test_a_hang_up_saves_and_exports_though_an_evaluation_is_under_way(distrl):
    slow = ("--env_name=tests.odd_tasks:Unending", '--eval_env_kwargs={"secs": 0.2}')
    run = distrl.start_train(*SMALL, *slow, FOREVER)
    wait_for((distrl.root / "policies/collect_policy/policy_specs.pbtxt").exists, "an export")
    distrl.advances()
    run.signal(signal.SIGHUP)
    run.wait(129)
    assert saved_steps(distrl.root) == distrl.lines()[-1]["env_steps"]
    assert f"Exported policies/greedy_policy at {saved_steps(distrl.root)} steps" in (
        (distrl.root / "logs/evaluator.log").read_text()
    )
    assert not (distrl.root / "learner.lease").exists()


def test_episodes_that_never_end_are_named_and_the_run_finishes(distrl):
    slow = ("--env_name=tests.odd_tasks:Unending", '--eval_env_kwargs={"secs": 0.005}')
    errors = distrl.train(*SMALL, *slow, "--eval_episodes=1", "--num_iterations=1").stderr
    assert errors.count("--max_episode_steps") == 1
    assert [line["cut_episodes"] for line in distrl.lines("eval.jsonl")] == [1, 1]


def test_a_run_outlives_its_console_and_stops_where_its_folder_was_moved(distrl):
    piped = ["bash", "-c", 'set -o pipefail; "$@" 2>&1 | head -1', "bash"]
    run = distrl.start_train(*DOORS, FOREVER, prefix=piped)
    distrl.reaches(1)
    (actor := run.child("actor-0")).kill()
    wait_for(lambda: has_ended(actor), "the actor to end")
    distrl.advances(10)
    moved = distrl.root.rename(distrl.folder / "moved")
    run.wait(2)
    assert not (distrl.root / "config.json").exists()
    assert f"Resume it with --root_dir={moved}" in (moved / "logs/learner.log").read_text()
    distrl.root = moved
    assert saved_steps(moved) == distrl.lines()[-1]["env_steps"]


def test_a_removed_folder_ends_the_run_with_one_message(distrl):
    run = distrl.start_train(*DOORS, FOREVER)
    distrl.reaches(1)
    shutil.rmtree(distrl.root, ignore_errors=True)
    run.refused("is gone")
    assert not (distrl.root / "config.json").exists()


def test_no_index_is_open_twice_through_restarts_and_moves(distrl):
    flags = (*Commands.SMALL, "--env_name=tests.odd_tasks:Licensed", "--num_actors=2", FOREVER)
    run = distrl.start_train(*flags, "--checkpoint_interval_secs=0")
    distrl.reaches(3)
    assert "Restarting" not in run.stderr
    for name in ("actor-1", "learner"):
        (child := run.child(name)).kill()
        wait_for(lambda child=child: has_ended(child), "it to end")
        log = distrl.root / "logs/learner.log"
        moves = log.read_text().count("goes to actor-1")
        wait_for(lambda n=moves, log=log: log.read_text().count("goes to actor-1") > n, "a move")
        distrl.advances(20)
    assert not (distrl.folder / "clashes").exists()


def test_a_global_generator_is_noticed_whenever_it_is_drawn_from(distrl):
    distrl.train(*SMALL, "--env_name=tests.odd_tasks:LateDice", "--num_iterations=4")
    (reason,) = distrl.result["not_repeatable_because"]
    assert "global generator" in reason and not distrl.result["exactly_repeatable"]


def test_a_folder_runs_no_code_that_the_user_has_not_named(distrl, monkeypatch):
    (distrl.folder / "theirs.py").write_text(
        "import argparse, pathlib\n"
        "from tests.odd_tasks import Doors\n"
        "argparse.ArgumentParser().parse_args()\n"
        "pathlib.Path('imported').touch()\n"
    )
    distrl.train(*SMALL, "--env_name=theirs:Doors", "--num_iterations=1")
    play = ("eval", f"--root_dir={distrl.root}")
    (distrl.folder / "imported").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(distrl.folder / "another_user"))
    distrl.start(*play).refused("--env_name=theirs:Doors")
    distrl.start_train("--num_iterations=2").refused("--env_name=theirs:Doors")
    assert not (distrl.folder / "imported").exists()
    distrl.start(*play, "--env_name=theirs:Doors").wait()

    with (distrl.folder / "theirs.py").open("a") as module:
        module.write("Doors.guesses = 3\n")
    assert "The code of theirs has changed" in distrl.train("--num_iterations=2").stdout
    assert not distrl.result["exactly_repeatable"]


def test_workers_follow_a_new_learner_and_write_only_to_its_folder(distrl, finished_run):
    address = f"--replay_buffer_server_address=localhost:{(port := ports.pick_free())}"
    distrl.start("replay", f"--reverb_port={port}")
    stopped = distrl.start("learner", f"--root_dir={distrl.folder}/old", address, *DOORS, FOREVER)
    stopped.says("Reading observation")
    distrl.start("evaluator", address, f"--root_dir={finished_run.root}").refused("does not hold")
    stopped.signal(signal.SIGTERM)
    stopped.wait(143)

    workers = [distrl.start(role, address) for role in ("actor", "evaluator")]
    learner = ("learner", f"--root_dir={distrl.root}", address)
    first = distrl.start(*learner, *SMALL, "--env_name=tests.test_video:Dawn", FOREVER)
    distrl.reaches(2)
    first.signal(signal.SIGTERM)
    first.wait(143)
    distrl.start(*learner, "--eval_video", f"--num_iterations={len(distrl.lines()) + 1}").wait()
    for worker in workers:
        worker.wait()
    assert list((distrl.root / "videos").iterdir())


@pytest.mark.parametrize("kibibytes", [1_500_000, 2_500_000])
def test_too_few_addresses_are_refused_at_once(distrl, kibibytes):
    limited = ["bash", "-c", f'ulimit -v {kibibytes}; exec "$@"', "bash"]
    distrl.start_train(*DOORS, prefix=limited).refused("ulimit -v")
