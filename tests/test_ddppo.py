"""Several learner processes. `test_algorithms.py` has what every algorithm must do."""

import signal

import numpy as np
import psutil
import pytest

from distrl.algorithms import resolve
from distrl.algorithms.ppo import PPO
from distrl.errors import FatalError
from distrl.replay.security import same_user
from distrl.storage import checkpoints
from distrl.storage.files import LocalFolder
from experiments.soak import hosts
from tests.commands import (
    Commands,
    answer_to_another_user,
    has_ended,
    listening_ports,
    reaches,
    wait_for,
)

HOPPER = (*Commands.SMALL, "--env_name=Hopper-v5", "--num_actors=1", "--eval_interval=0")
DDPPO = (*HOPPER, "--algorithm=ddppo", "--target_kl=0.01")


class Unpooled(PPO):
    """Fits the value network's units to each learner's own returns."""

    def prepare(self, batch):
        self.pooled = lambda value: value
        return super().prepare(batch)


@pytest.mark.slow
def test_on_whole_batches_the_group_makes_the_updates_of_ppo(tmp_path):
    flags = (*HOPPER, "--minibatch_size=None", "--nonormalize_advantages", "--target_kl=0.01")
    flags += ("--preset=none", "--optimizer=adam")  # Rounding can turn SOAP's bases.
    variables = {}
    for name in ("ppo", "ddppo"):
        (tmp_path / name).mkdir()
        with Commands(tmp_path / name) as distrl:
            distrl.train(*flags, f"--algorithm={name}", "--num_iterations=2")
        variables[name] = checkpoints.load_newest(LocalFolder(str(distrl.root))).variables
    for name, expected in variables["ppo"].items():
        np.testing.assert_allclose(variables["ddppo"][name], expected, 1e-3, 1e-5, err_msg=name)


def test_the_group_restarts_and_stops_together_and_nothing_changes(distrl, tmp_path_factory):
    flags = (*DDPPO, "--num_iterations=30", "--checkpoint_interval_secs=0", "--step_timeout_secs=9")
    with Commands(tmp_path_factory.mktemp("undisturbed")) as undisturbed:
        undisturbed.train(*flags)
    run = distrl.start_train(*flags)
    for name, number, words in [
        ("learner-1", signal.SIGSTOP, "hung"),
        ("learner", signal.SIGKILL, "killed by SIGKILL"),
    ]:
        distrl.advances()
        members = [run.child("learner"), run.child("learner-1")]
        run.child(name).send_signal(number)
        run.says(f"Restarting {name} and its group: {words}")
        wait_for(lambda members=members: all(map(has_ended, members)), "the old group to end")
    distrl.advances()
    children = run.children()
    run.signal(signal.SIGINT)
    assert "Saved at" in run.wait(130).stdout
    assert all(map(has_ended, children))
    distrl.train()
    distrl.assert_same_as(undisturbed)


def test_a_lone_learner_starts_its_followers_on_ports_closed_to_other_hosts(distrl, network):
    stranger, flags = network.add_host(), (f"--root_dir={distrl.root}", *DDPPO, "--num_learners=4")
    run = distrl.start("learner", *flags, prefix=network.hub.prefix)
    run.says("learning on 4 CPU processes")
    ports = listening_ports(network.hub)
    assert len(ports - {8008}) == 4
    for port in ports:
        assert reaches(network.hub, "127.0.0.1", port)
        assert not reaches(stranger, hosts.HUB_ADDRESS, port)
    members = run.children()
    run.process.kill()
    wait_for(lambda: all(map(has_ended, members)), "the learners to end")


def test_the_learners_ports_are_closed_to_other_users(distrl):
    run = distrl.start_train(*DDPPO, "--num_iterations=1e6")
    distrl.reaches(1)
    sockets = [each for child in run.children() for each in child.net_connections()]
    ports = {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
    assert len(ports) == 3  # The replay server's too.
    assert {answer_to_another_user(port) for port in ports} == {same_user.REFUSED}
    distrl.advances()


def test_learners_that_drift_apart_end_the_run(distrl):
    own = ("--algorithm=tests.test_ddppo:Unpooled", "--based_on=ddppo")
    distrl.start_train(*HOPPER, *own).refused("Learner 1 has other weights", "iteration 1")
    assert not distrl.lines()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"algorithm": "ppo", "num_learners": 2}, "--num_learners does not apply .* for ddppo"),
        ({"num_learners": 3}, "--num_learners=3 does not divide the 2 shards"),
        ({"minibatch_size": 1}, r"cannot be split evenly over 2 replicas \(--num_learners\)"),
        ({"tpu": "local"}, "--strategy=tpu does not apply to --num_learners=2"),
        ({"strategy": "mirrored", "num_replicas": 4}, "--num_replicas=4 does not fit"),
    ],
)
def test_what_cannot_be_shared_out_is_refused_by_name(settings, words):
    with pytest.raises(FatalError, match=words):
        resolve.from_dict({"env_name": "CartPole-v1", "algorithm": "ddppo"} | settings)
