"""The TPU VM launcher, as a process whose PATH holds a fake gcloud and no real one."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from tests import fake_gcloud

pytestmark = pytest.mark.slow

LAUNCHER = Path(__file__).parents[1] / "experiments/tpu_vm"
LOCK = set((Path(__file__).parents[1] / "requirements/python3.13.txt").read_text().split())
FLAGS = ["--zone=fake-zone", "--root_dir=gs://fake/run", "--poll_secs=0.05"]


class Cloud:
    def __init__(self, root):
        self.root = root
        for host in ("one", "two"):
            (root / "hosts" / host).mkdir(parents=True)
        for program in ("gcloud", "python3"):
            fake_gcloud.write_program(root / "bin" / program, program)
        for program in ("mkdir", "rm"):
            (root / "bin" / program).symlink_to(shutil.which(program))
        (root / "tmp").mkdir()
        (root / "calls.jsonl").touch()
        (root / "wheels").mkdir()
        self.publish("tensorflow_tpu", "2.20.0")
        for version in ("0.0.13", "0.0.15", "0.0.30"):
            self.publish("libtpu", version)

    def publish(self, name, version):
        """Adds an empty wheel to the only place where the launcher's uv may look."""
        path = self.root / f"wheels/{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", metadata)

    def start(self, *flags, script=None):
        (self.root / "script.json").write_text(json.dumps(script or {}))
        paths = {"PATH": self.root / "bin", "TMPDIR": self.root / "tmp", "FAKE_CLOUD": self.root}
        paths |= {"UV_FIND_LINKS": self.root / "wheels", "UV_CACHE_DIR": self.root / "cache"}
        return subprocess.Popen(
            [sys.executable, LAUNCHER, *FLAGS, *flags],
            # A test that renders may have set MUJOCO_GL.
            env=os.environ | paths | {"MUJOCO_GL": "", "UV_OFFLINE": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def launch(self, *flags, script=None, exit_code=0):
        return self.finish(self.start(*flags, script=script), exit_code)

    def finish(self, launcher, exit_code):
        try:
            output = launcher.communicate(timeout=120)[0]
        finally:
            launcher.kill()
        assert launcher.returncode == exit_code, output
        assert "Traceback" not in output
        assert not list((self.root / "tmp").iterdir())
        return output

    def calls(self, program):
        lines = (self.root / "calls.jsonl").read_text().splitlines()
        return [call for call in map(json.loads, lines) if call["program"] == program]

    def count(self, verb):
        return sum(verb in call["arguments"] for call in self.calls("gcloud"))

    @property
    def has_vm(self):
        return (self.root / "node.json").exists()


@pytest.fixture
def cloud(tmp_path):
    return Cloud(tmp_path)


def test_a_run_brings_its_own_python_and_tensorflow_trains_and_deletes_its_vm(cloud, tmp_path):
    (tmp_path / "flags").write_text("--actor_fc_layers=32,32\n--nouse_gae\n--minibatch_size=None\n")
    awkward = ('--env_kwargs={"frame_skip": 4}', "--clip_schedule=linear(0.2, 0)")
    flags = (f"--flagfile={tmp_path}/flags", "--total_env_steps=1e6", *awkward)
    output = cloud.launch("--spot", "--", *flags)

    (train,) = cloud.calls("train")
    assert set(train["arguments"]) == {
        *("--tpu=local", "--root_dir=gs://fake/run", "--total_env_steps=1000000"),
        *("--actor_fc_layers=32,32", "--use_gae=false", "--minibatch_size=None"),
        *("--reverb_env=reverb", *awkward),
    }
    assert train["libtpu"].startswith(str(cloud.root / "hosts/distrl")) and train["key"] is None
    (pip,), (venv,), (setup,) = cloud.calls("pip"), cloud.calls("venv"), cloud.calls("setup")
    assert "--python=3.13" in venv["arguments"]
    assert pip["wheel_exists"] and "--no-deps" in pip["arguments"]
    assert set(pip["pins"]) - LOCK == {"tensorflow-tpu==2.20.0", "libtpu==0.0.15"}
    assert LOCK - set(pip["pins"]) == {"tensorflow==2.20.0"}
    assert setup["arguments"] == ["--reverb_env=reverb"] and not setup["libtpu"]
    assert output.count("train will finish") == 1
    assert cloud.count("--spot") == 1 and not cloud.has_vm


def test_a_tpu_build_that_cannot_be_had_is_found_before_any_command(cloud):
    for wheel in cloud.root.glob("wheels/libtpu-*"):
        wheel.unlink()
    assert "Cannot find tensorflow-tpu==2.20.0 and libtpu" in cloud.launch(exit_code=2)
    assert not cloud.calls("gcloud")


@pytest.mark.parametrize(
    ("flag", "image"),
    [("--accelerator_type=v6e-4", "v2-alpha-tpuv6e"), ("--runtime_version=mine", "mine")],
)
def test_the_image_follows_the_tpu_unless_one_is_named(cloud, flag, image):
    assert f"--version={image} " in cloud.launch("--dry_run", flag)


def test_preemption_while_installing_or_training_resumes_the_same_command_on_a_new_vm(cloud):
    script = {"pip": ["preempt"], "train": ["preempt"], "create": ["There is no more capacity"]}
    output = cloud.launch("--", "--seed=7", script=script)

    first, second = cloud.calls("train")
    assert first["arguments"] == second["arguments"]
    assert output.count("distrl is preempted") == 2
    assert (cloud.count("create"), cloud.count("delete"), cloud.has_vm) == (4, 3, False)


@pytest.mark.parametrize(("last_state", "vms"), [("READY", 1), ("UNKNOWN", 2)])
def test_a_vm_under_repair_is_waited_for_and_replaced_if_the_repair_fails(cloud, last_state, vms):
    states = ["REPAIRING"] * 4 + [last_state]
    output = cloud.launch(script={"train": ["preempt"], "state": states})

    assert "distrl is repairing" in output
    assert (len(cloud.calls("train")), cloud.count("create"), cloud.has_vm) == (2, vms, False)


def test_a_dropped_connection_or_a_reboot_does_not_cost_the_vm(cloud):
    script = {"repeat python3": [True] * 2, "ssh": [None, None, None, "reset"], "train": ["vanish"]}
    output = cloud.launch(script=script | {"delete": ["another operation is running"]})

    assert "Training vanished" in output and "reset" in output
    assert (len(cloud.calls("train")), cloud.count("create"), cloud.has_vm) == (2, 1, False)


@pytest.mark.parametrize(
    ("flag", "script", "exit_code", "starts", "message"),
    [
        ("--spot", {"train": ["refuse"]}, 2, 1, "train will refuse"),
        ("--spot", {"train": ["crash"] * 9}, 1, 3, "failed 3 times"),
        ("--spot", {"pip": ["No matching distribution"]}, 1, 0, "No matching distribution"),
        ("--spot", {"setup": ["refuse"]}, 1, 0, "Building the replay service failed"),
        ("--spot", {"create": ["PERMISSION_DENIED"]}, 1, 0, "PERMISSION_DENIED"),
        ("--max_preemptions=0", {"train": ["preempt"]}, 1, 1, "--max_preemptions=0"),
        ("--silence_timeout_secs=1", {"train": ["hang"]}, 1, 1, "Nothing was heard"),
        ("--create_timeout_secs=1", {"create": ["hang"]}, 1, 0, "took more than 1 s"),
    ],
)
def test_a_failure_is_reported_and_leaves_no_vm(cloud, flag, script, exit_code, starts, message):
    assert message in cloud.launch(flag, script=script, exit_code=exit_code)
    assert len(cloud.calls("train")) == starts
    assert cloud.count("create") <= 1 and not cloud.has_vm


def test_a_signal_lets_training_save_and_deletes_the_vm(cloud):
    launcher = cloud.start(script={"train": ["hang"]})
    while (line := launcher.stdout.readline()) and "train will hang" not in line:
        pass
    launcher.send_signal(signal.SIGTERM)
    cloud.finish(launcher, 143)
    assert len(cloud.calls("stopped")) == 1 and not cloud.has_vm


def test_a_vm_from_another_launch_is_neither_used_nor_deleted(cloud):
    assert "tpu-vm delete distrl" in cloud.launch("--keep_vm")
    assert "did not create it" in cloud.launch(exit_code=2)
    assert (len(cloud.calls("train")), cloud.count("delete"), cloud.has_vm) == (1, 0, True)


def test_a_vm_that_takes_the_name_during_creation_is_not_deleted(cloud):
    launcher = cloud.start(script={"create": ["no capacity"] * 1000})
    while not cloud.count("create") and launcher.poll() is None:
        time.sleep(0.05)
    (cloud.root / "other").write_text(json.dumps({"name": "distrl", "state": "READY"}))
    (cloud.root / "other").replace(cloud.root / "node.json")
    assert "did not create it" in cloud.finish(launcher, 2)
    assert cloud.count("delete") == 0


def test_actor_hosts_follow_the_new_vm_and_their_key_stays_secret(cloud):
    script = {"train": ["preempt"], "wait for actors": [8]}
    output = cloud.launch("--actor_hosts=one,two", "--actors_per_host=2", script=script)

    actors, trains = cloud.calls("actor"), cloud.calls("train")
    addresses = [f"--replay_buffer_server_address=127.0.0.{vm}:8008" for vm in (1, 2)]
    assert sorted((call["host"], call["arguments"][0]) for call in actors) == sorted(
        (host, address) for host in ("one", "two") for address in addresses * 2
    )
    assert not any(call["libtpu"] for call in actors)
    assert [set(call["pins"]) for call in cloud.calls("pip")[:2]] == [LOCK, LOCK]
    assert {call["host"] for call in cloud.calls("setup")} == {"distrl"}
    for call in actors + trains:
        assert "--cluster_key=cluster.key" in call["arguments"]
        assert (call["key"], call["modes"]) == (trains[0]["key"], [0o700, 0o600])
    shown = output + json.dumps(cloud.calls("gcloud"))
    assert "PRIVATE KEY" in trains[0]["key"]
    assert not any(line in shown for line in trains[0]["key"].splitlines() if len(line) > 20)

    assert not any(Path(f"/proc/{call['pid']}").exists() for call in actors)
    assert [list((cloud.root / "hosts" / host).iterdir()) for host in ("one", "two")] == [[], []]


def test_a_missing_actor_host_is_found_before_a_tpu_is_created(cloud):
    assert "three cannot be reached" in cloud.launch("--actor_hosts=one,three", exit_code=1)
    assert cloud.count("create") == 0 and not list((cloud.root / "hosts/one").iterdir())


def test_text_reaches_training_as_it_was_typed(cloud):
    root_dir = '--root_dir=gs://fake/it\'s  "é" $(echo a) `echo b` $HOME; * \\ | &'
    cloud.launch(root_dir)
    assert root_dir in cloud.calls("train")[0]["arguments"]


def test_a_dry_run_prints_the_commands_and_runs_none(cloud):
    root_dir = "--root_dir=gs://fake/it's a run"
    output = cloud.launch("--dry_run", "--project=p", "--create_flags=--network=n", root_dir)

    commands = [shlex.split(line) for line in output.splitlines()]
    assert all(words[:4] == ["gcloud", "compute", "tpus", "tpu-vm"] for words in commands)
    assert all("--project=p" in words for words in commands)
    verbs = [words[4] for words in commands if words[4] != "list"]
    assert verbs == ["create", "ssh", "scp", "ssh", "ssh", "ssh", "delete"]
    assert "--network=n" in commands[1]
    assert any(root_dir in shlex.split(words[6]) for words in commands if words[4] == "ssh")
    assert not cloud.calls("gcloud")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--root_dir=runs/local"], "must outlive the VM"),
        (["--accelerator_type=v4-32"], "single host"),
        (["--accelerator_type=tpu7x-8"], "TensorFlow cannot drive"),
        (["--runtime_version=tpu-vm-tf-2.18.0-pod-pjrt"], "is for pods"),
        (["--name=a b"], "lowercase letters"),
        (["--create_flags=--labels=a=b"], "--labels"),
        (["--", "--learnig_rate=1"], "Did you mean --learning_rate?"),
        (["--", "--minibatch_size=7"], "does not divide"),
        (["--", "--env_name=Antt-v5"], "Antt-v5"),
        (["--", "--torso=mine:make"], "only distrl is copied"),
        (["--", "--insecure_open_port"], "the launcher decides"),
    ],
)
def test_a_mistake_is_one_line_before_any_command(cloud, flags, message):
    (line,) = cloud.launch(*flags, exit_code=2).splitlines()
    assert message in line and not cloud.calls("gcloud")
