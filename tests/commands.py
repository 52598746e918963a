"""Runs distrl's commands as users do, in real processes."""

import contextlib
import json
import os
import pathlib
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.forking import Forked

REPOSITORY = pathlib.Path(__file__).parent.parent
STOCK_PYTHON = REPOSITORY / ".venv-stock/bin/python"  # With TensorFlow 2.15 and its libraries.
DEADLINE_SECS = 180
_NEED_TENSORFLOW = {"train", "learner", "actor", "evaluator", "eval", "check", "export"}


def wait_for(condition, what, secs=DEADLINE_SECS):
    deadline = time.monotonic() + secs
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}."
        time.sleep(0.02)
    return value


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def reaches(host, address, port):
    code = f"import socket; socket.create_connection(({address!r}, {port}), 5)"
    return (
        subprocess.run([*host.prefix, sys.executable, "-c", code], capture_output=True).returncode
        == 0
    )


def as_another_user(code):
    """Arguments for `subprocess`, to run Python code as a user who owns nothing here."""
    if os.geteuid():
        pytest.skip("Becoming another user takes root.")
    return {"args": ["/usr/bin/python3", "-c", code], "user": 4321, "group": 4321, "cwd": "/"}


def answer_to_another_user(place):
    """What a loopback port, or a Unix socket's path, says to the opening of HTTP/2."""
    family, address = (
        ("AF_UNIX", place) if isinstance(place, str) else ("AF_INET", ("127.0.0.1", place))
    )
    code = f"""
import os, socket
try:
    client = socket.socket(socket.{family})
    client.settimeout(20)
    client.connect({address!r})
    client.send(b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n")
    os.write(1, client.recv(999))
except OSError as error:
    print(type(error).__name__, end="")
"""
    return subprocess.check_output(**as_another_user(code))


def listening_ports(host):
    table = subprocess.check_output([*host.prefix, "ss", "-Hltn"], text=True)
    return {int(line.split()[3].rpartition(":")[2]) for line in table.splitlines()}


class Running:
    def __init__(self, launcher, arguments, folder, number):
        """`launcher` is the command line up to the arguments, or None to fork the command."""
        self._out, self._err = folder / f"{number}.out", folder / f"{number}.err"
        path = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path}
        with self._out.open("w") as out, self._err.open("w") as err:
            if launcher is None:
                self.process = Forked(arguments, self._out, self._err, folder, environment)
                return
            self.process = subprocess.Popen(
                [*launcher, *arguments],
                stdout=out,
                stderr=err,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def wait(self, code=0):
        assert self.process.wait(DEADLINE_SECS) == code, self.stderr
        return self

    def refused(self, *words):
        """It ends with one line of error, which holds `words`."""
        self.wait(2)
        assert len(self.stderr.splitlines()) == 1, self.stderr
        assert all(word in self.stderr for word in words), self.stderr
        return self

    def says(self, text):
        wait_for(lambda: text in self.stdout + self.stderr, repr(text))

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def child(self, name):
        def find():
            for child in self.children():
                with contextlib.suppress(psutil.Error):
                    if " ".join(child.cmdline()).startswith(f"distrl {name} "):
                        return child

        return wait_for(find, name)

    def signal(self, number):
        """To the whole group, as a terminal does."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


class Commands:
    SMALL = ("--num_envs=8", "--envs_per_shard=2", "--collect_sequence_length=16")
    SMALL += ("--minibatch_size=32", "--num_epochs=2", "--eval_episodes=2")  # 8 train steps each.
    HOPPER = (*SMALL, "--env_name=Hopper-v5", "--num_iterations=60", "--eval_interval=160")
    SMALL += ("--optimizer=adam",)  # It compiles sooner than SOAP, the default that HOPPER keeps.

    def __init__(self, folder):
        self.folder, self.root = folder, folder / "run"
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for running in self._started:
            running.signal(signal.SIGKILL)
            running.process.wait()

    def start(self, *arguments, module="distrl", prefix=(), fresh=False):
        """With `fresh`, the command starts in a new interpreter and does its own imports."""
        forks = module == "distrl" and arguments[0] in _NEED_TENSORFLOW and not (prefix or fresh)
        launcher = None if forks else [*prefix, sys.executable, "-m", module]
        arguments = list(map(str, arguments))
        self._started.append(Running(launcher, arguments, self.folder, len(self._started)))
        return self._started[-1]

    def start_train(self, *flags, **options):
        return self.start("train", f"--root_dir={self.root}", *flags, **options)

    def train(self, *flags, **options):
        return self.start_train(*flags, **options).wait()

    def lines(self, name="metrics.jsonl"):
        path = self.root / name
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in whole_lines]

    def reaches(self, iteration):
        wait_for(lambda: len(self.lines()) >= iteration, f"iteration {iteration}")

    def advances(self, iterations=3):
        self.reaches(len(self.lines()) + iterations)

    @property
    def result(self):
        return json.loads((self.root / "result.json").read_text())

    def assert_same_as(self, other):
        assert self.result["weights_sha256"] == other.result["weights_sha256"]
        assert self.result["exactly_repeatable"]
        iterations = [line["iteration"] for line in self.lines()]
        assert iterations == list(range(1, other.result["iteration"] + 1))
