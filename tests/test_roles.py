"""The roles as separate commands, on one host."""

import json
import signal

import pytest

from distrl.cluster import protocol
from distrl.config.cluster_config import ClusterConfig
from distrl.replay.connection import connect
from distrl.replay.security import ports
from tests.commands import Commands, wait_for

HOPPER, SMALL = Commands.HOPPER, Commands.SMALL
SLEEPY = (*SMALL, "--env_name=tests.sample_envs:Sleepy-v0")


@pytest.fixture
def port():
    return ports.pick_free()


@pytest.fixture
def address(port):
    return f"--replay_buffer_server_address=localhost:{port}"


def start_learner(distrl, *flags):
    return distrl.start("learner", f"--root_dir={distrl.root}", *flags)


def test_roles_start_in_any_order_and_all_exit_cleanly(distrl, finished_run, port, address):
    roles = [distrl.start(address, module=f"distrl.bin.{role}") for role in ("actor", "evaluator")]
    roles.append(start_learner(distrl, address, *HOPPER))
    roles[0].says("Waiting for the replay server")
    roles.append(distrl.start("replay", f"--reverb_port={port}"))
    for role in roles:
        role.wait()
    distrl.assert_same_as(finished_run)
    assert "Exported" in (distrl.root / "logs/evaluator.log").read_text()


def test_a_learner_and_an_actor_are_enough(distrl, finished_run, port, address, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    learner = start_learner(distrl, f"--reverb_port={port}", *HOPPER)
    distrl.start("actor", address).wait()
    assert "No evaluator is connected" in learner.wait().stdout
    distrl.assert_same_as(finished_run)
    assert distrl.result["eval_return"] == finished_run.result["eval_return"]
    assert (distrl.root / "policies/greedy_policy/policy_specs.pbtxt").exists()


def test_actors_outlast_a_learner_that_hosts_replay(distrl, finished_run, port, address):
    learner = start_learner(
        distrl, f"--reverb_port={port}", *HOPPER, "--checkpoint_interval_secs=0"
    )
    actor = distrl.start("actor", address)
    distrl.reaches(10)
    learner.process.kill()
    learner.process.wait()
    start_learner(distrl, f"--reverb_port={port}").wait()
    actor.wait()
    distrl.assert_same_as(finished_run)


def test_a_learner_without_actors_says_so_and_obeys_ctrl_c(distrl, port):
    learner = start_learner(distrl, f"--reverb_port={port}", *HOPPER)
    learner.says("Waiting for actors")
    learner.signal(signal.SIGINT)
    learner.wait(130)


def test_every_wait_for_another_role_has_a_deadline(distrl, port, address):
    patience = "--connect_timeout_secs=2"
    alone = [
        (distrl.start("actor", address, patience), "connection refused"),
        (distrl.start("replay", f"--reverb_port={ports.pick_free()}", patience), "the learner"),
        (start_learner(distrl, f"--reverb_port={ports.pick_free()}", patience), "for actors"),
    ]
    for role, reason in alone:
        last_line = role.wait(1).stderr.splitlines()[-1]
        assert "--connect_timeout_secs" in last_line and reason in last_line


def test_actors_join_freeze_and_leave_mid_run(distrl, port, address):
    learner = start_learner(distrl, f"--reverb_port={port}", *SLEEPY)
    first = distrl.start("actor", address)
    distrl.reaches(2)
    second = distrl.start("actor", address)
    learner.says("started new episodes")
    first.signal(signal.SIGSTOP)
    learner.says("Lost actor-")
    distrl.advances()
    first.signal(signal.SIGCONT)
    second.signal(signal.SIGTERM)
    second.wait(143)
    distrl.advances(10)
    assert first.process.poll() is None


def test_strangers_are_refused_by_name_and_the_run_goes_on(distrl, port, address, monkeypatch):
    flags = (*SMALL, "--env_name=tests.sample_envs:DependsOnHost-v0", "--total_env_steps=1e9")
    distrl.start("replay", f"--reverb_port={port}")
    learner = start_learner(distrl, address, *flags)
    actor = distrl.start("actor", address)
    distrl.reaches(1)

    with monkeypatch.context() as patch:
        patch.setenv("ACTION_LIMIT", "2")
        distrl.start("actor", address).refused("is refused", "0.0 to 2.0")
    learner.says("is refused")
    other = ("learner", f"--root_dir={distrl.folder}/other", address, *flags)
    distrl.start(*other).refused("in use by the run in")
    distrl.advances()

    learner.signal(signal.SIGTERM)
    learner.wait(143)
    distrl.start(*other)
    assert "belongs to run" in actor.wait(2).stderr


def test_another_protocol_or_platform_is_named(distrl, port, address):
    def patched_actor(patch):
        script = distrl.folder / "patched.py"
        script.write_text(f"from distrl.bin import main\n{patch}\nmain.main()")
        return distrl.start("actor", address, module="patched")

    learner = start_learner(distrl, f"--reverb_port={port}", *HOPPER, "--num_iterations=5")
    newer = patched_actor("from distrl.cluster import protocol; protocol.VERSION = 99")
    newer.refused("speaks protocol version", "version 99")
    with connect(ClusterConfig(replay_buffer_server_address=f"localhost:{port}")) as connection:
        wait_for(connection.connected.is_set, "the server")
        header = json.dumps({"protocol": 99, "name": "actor-from-the-future"}).encode()
        columns = {"header": header, "payload": b""}
        connection.write("test", columns, {protocol.REPORTS_TABLE: tuple(columns)})
        learner.says("actor-from-the-future speaks protocol version 99")

    patched_actor(
        "from distrl.launch import runtime; runtime.describe_platform = lambda: 'an abacus'"
    )
    learner.wait()
    assert not distrl.result["exactly_repeatable"]
    assert distrl.result["not_repeatable_because"][0].startswith("An actor ran on an abacus.")
