"""Who can reach the replay server, from hosts in network namespaces."""

import os
import socket
import ssl
import stat
import subprocess

import pytest

from distrl.cluster.replay_spec import all_tables
from distrl.config.cluster_config import ClusterConfig
from distrl.errors import FatalError
from distrl.replay import installation, server
from distrl.replay.connection import connect
from distrl.replay.link import Link
from distrl.replay.security import access, cluster_key, ports, same_user, tls
from experiments.soak import hosts
from tests.commands import (
    Commands,
    answer_to_another_user,
    as_another_user,
    listening_ports,
    reaches,
    wait_for,
)

ADDRESS = f"--replay_buffer_server_address={hosts.HUB_ADDRESS}:8008"


@pytest.fixture
def key(tmp_path):
    cluster_key.generate(str(tmp_path / "cluster.key"))
    return str(tmp_path / "cluster.key")


def test_by_default_no_port_can_be_reached_from_another_host(distrl, network):
    stranger = network.add_host()
    distrl.start_train(*Commands.HOPPER, "--num_iterations=1e6", prefix=network.hub.prefix)
    distrl.reaches(1)
    (port,) = listening_ports(network.hub)
    assert reaches(network.hub, "127.0.0.1", port)
    assert not reaches(stranger, hosts.HUB_ADDRESS, port)

    distrl.start("replay", "--insecure_open_port", prefix=network.hub.prefix)
    wait_for(lambda: reaches(stranger, hosts.HUB_ADDRESS, 8008), "the port opened on purpose")


def test_a_kernel_that_cannot_close_the_port_is_refused(distrl):
    service = installation.ready(None).folder
    (distrl.folder / "refuse.py").write_text(
        "import runpy, socket, sys\n"
        "def refuse(*_): raise PermissionError(1, 'Operation not permitted')\n"
        "socket.socket.setsockopt = refuse\n"
        "sys.path.insert(0, sys.argv[-1].rpartition('/')[0])\n"
        "runpy.run_path(sys.argv[-1], run_name='__main__')\n"
    )
    python = distrl.folder / "old_kernel/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec {service}/bin/python -B {distrl.folder}/refuse.py "$@"')
    python.chmod(0o755)
    flags = (f"--reverb_port={ports.pick_free()}", "--reverb_env=old_kernel")
    last_line = distrl.start("replay", *flags).wait(2).stderr.splitlines()[-1]
    assert "Cannot close port" in last_line and "--insecure_open_port" in last_line


def test_only_the_key_lets_a_host_in_and_a_partition_changes_nothing(
    distrl, finished_run, network, key
):
    near, far = network.add_host(), network.add_host()
    far.delay_secs = 0.02
    flags = (f"--root_dir={distrl.root}", f"--cluster_key={key}", "--num_actors=2")
    learner = distrl.start("learner", *flags, *Commands.HOPPER, prefix=network.hub.prefix)
    distrl.start("keygen", "other.key").wait()
    distrl.start("actor", ADDRESS, prefix=far.prefix).refused("needs --cluster_key")
    distrl.start("actor", ADDRESS, "--cluster_key=other.key", prefix=far.prefix).refused(
        "different key"
    )
    assert listening_ports(network.hub) == {8008}

    actors = [
        distrl.start("actor", ADDRESS, f"--cluster_key={key}", prefix=host.prefix)
        for host in (near, far)
    ]
    distrl.reaches(10)
    far.cut = True
    learner.says("Lost actor-")
    learner.wait()
    actors[0].wait()
    distrl.assert_same_as(finished_run)
    with open(key) as file:
        secret = file.read().splitlines()[-2].encode()
    assert not any(secret in path.read_bytes() for path in distrl.root.rglob("*") if path.is_file())


def test_actors_follow_a_name_to_a_learner_on_another_host(distrl, finished_run, network, key):
    names = distrl.folder / "hosts"

    def start_learner(host):
        names.write_text(f"{host.address} trainer\n")
        own_name = ["unshare", "--uts", "sh", "-c", f'hostname {host.name}; exec "$@"', "sh"]
        flags = (f"--root_dir={distrl.root}", f"--cluster_key={key}", *Commands.HOPPER)
        return distrl.start(
            "learner", *flags, "--checkpoint_interval_secs=0", prefix=[*host.prefix, *own_name]
        )

    doomed = network.add_host()
    learner = start_learner(doomed)
    # `ip netns exec` gives the command mounts of its own.
    with_names = ["sh", "-c", f'mount --bind {names} /etc/hosts; exec "$@"', "sh"]
    flags = ("--replay_buffer_server_address=trainer:8008", f"--cluster_key={key}")
    actor = distrl.start("actor", *flags, prefix=[*network.hub.prefix, *with_names])
    distrl.reaches(10)
    doomed.cut = True
    learner.process.kill()
    assert "to expire" in start_learner(network.add_host()).wait().stderr
    actor.wait()
    distrl.assert_same_as(finished_run)


def test_the_gateway_passes_nothing_from_a_client_without_the_key(key, tmp_path):
    cluster_key.generate(other := str(tmp_path / "other.key"))
    port = ports.pick_free()
    with (
        same_user.private_socket() as (inner, path),
        tls.gateway(key, port, path),
    ):
        for certificate in (None, other):
            context = ssl.create_default_context(cafile=key)
            context.check_hostname = False
            if certificate:
                context.load_cert_chain(certificate)
            connection = socket.create_connection(("127.0.0.1", port), 5)
            with pytest.raises(OSError), context.wrap_socket(connection) as client:
                client.sendall(b"intruder")
                client.recv(1)

        connection = socket.create_connection(("127.0.0.1", port), 5)
        with cluster_key.tls_context(key, server=False).wrap_socket(connection) as client:
            client.sendall(b"member")
            inner.settimeout(10)
            assert inner.accept()[0].recv(100) == b"member"


def test_a_key_is_private_and_never_overwritten(key, tmp_path):
    assert stat.S_IMODE(os.stat(key).st_mode) == 0o600
    with pytest.raises(FatalError, match="File exists"):
        cluster_key.generate(key)
    (tmp_path / "junk").write_text("junk")
    with pytest.raises(FatalError, match="not a key made by"):
        cluster_key.tls_context(str(tmp_path / "junk"), server=True)


def test_a_key_is_refused_by_a_server_that_has_none(key):
    port = ports.pick_free()
    network = ClusterConfig(reverb_port=port)
    with server.serve(all_tables(()), network), connect(network) as connection:
        wait_for(connection.connected.is_set, "the server")
        with pytest.raises(FatalError, match="TLS"):
            access.check(key, f"127.0.0.1:{port}")


def test_a_client_refuses_a_server_that_holds_another_key(key, tmp_path):
    cluster_key.generate(other := str(tmp_path / "other.key"))
    network = ClusterConfig(reverb_port=ports.pick_free(), cluster_key=other)
    with server.serve(all_tables(()), network), connect(network) as connection:
        wait_for(connection.connected.is_set, "the server")
        with pytest.raises(TimeoutError):
            Link(network.address, key)


def test_another_user_of_the_machine_gets_nothing_from_the_server():
    network = ClusterConfig(reverb_port=ports.pick_free())
    with server.serve(all_tables(()), network) as own_address, connect(network) as connection:
        wait_for(connection.connected.is_set, "the server")
        assert access.check(None, network.address) == own_address
        assert answer_to_another_user(network.port) == same_user.REFUSED
        assert answer_to_another_user(own_address.removeprefix("unix:")) == b"PermissionError"
        Link(network.address, None).close()  # The port itself serves its own user.


def test_a_worker_does_not_obey_another_user_s_server():
    port = ports.pick_free()
    code = f"import socket; s = socket.create_server(('127.0.0.1', {port})); print(flush=True); "
    code += "c = s.accept()[0]; c.recv(99); c.send(b'hello'); c.recv(1)"
    with subprocess.Popen(**as_another_user(code), stdout=subprocess.PIPE) as stranger:
        stranger.stdout.readline()
        with pytest.raises(FatalError, match="belongs to another user"):
            access.check(None, f"127.0.0.1:{port}")


def test_a_port_that_was_opened_on_purpose_serves_its_own_machine_too():
    network = ClusterConfig(reverb_port=ports.pick_free(), insecure_open_port=True)
    with server.serve(all_tables(()), network), connect(network) as connection:
        wait_for(connection.connected.is_set, "the server", secs=30)
