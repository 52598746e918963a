"""Starts a trainer as a child process, follows its records and stops it."""

import contextlib
import copy
import dataclasses
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import layout
from errors import BenchmarkError

_STALL_TIMEOUT_SECS = 180
_STOP_TIMEOUT_SECS = 10
# No contender inherits tuning from the caller's shell: each gets only what its command states.
_TUNING_PREFIXES = ("OPENBLAS_", "OMP_", "MKL_", "XLA_", "JAX_", "TF_NUM_", "PJRT_", "NPROC")
# Runs its arguments in a new network namespace, whose only interface is loopback.
_OFFLINE = (
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
)


@dataclasses.dataclass(frozen=True)
class Command:
    """A trainer's command line, less `--root_dir`. It runs in the repository's root."""

    program: Path
    args: tuple[str, ...]
    environ: Mapping[str, str] = dataclasses.field(default_factory=dict)
    offline: bool = False

    @property
    def prefix(self) -> tuple[str, ...]:
        return _OFFLINE if self.offline else ()

    def with_args(self, *args: str) -> "Command":
        return copy.replace(self, args=self.args + args)

    def __str__(self) -> str:
        """The command as a shell takes it, with no path that is particular to this machine."""
        inside = self.program.is_relative_to(layout.REPO)
        program = self.program.relative_to(layout.REPO) if inside else self.program.name
        assignments = [f"{name}={shlex.quote(value)}" for name, value in self.environ.items()]
        words = [*self.prefix, str(program), *self.args, "--root_dir=DIR"]
        return " ".join([*assignments, shlex.join(words)])


@dataclasses.dataclass(frozen=True)
class Update:
    """One line of `metrics.jsonl`."""

    env_steps: int
    train_steps: int | None  # Peers count them only where they are the unit of speed.
    wall_secs: float  # By the trainer's clock.
    seen_secs: float  # By the benchmark's clock, from just before the process was created.
    train_return: float | None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """One line of `eval.jsonl`."""

    env_steps: int
    train_steps: int
    eval_return: float
    secs: float  # As `Update.seen_secs`, less the time for which a peer stopped to evaluate.


class _GrowingFile:
    """A file of JSON lines that another process appends to."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._bytes_read = 0

    def new_lines(self) -> list[dict[str, Any]]:
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._bytes_read)
            *lines, _unfinished = file.read().split(b"\n")
        self._bytes_read += sum(len(line) + 1 for line in lines)
        return [json.loads(line) for line in lines]


class Training:
    """A running trainer. Made by `launch`."""

    def __init__(self, command: Command, folder: Path) -> None:
        self.updates: list[Update] = []
        self.evaluations: list[Evaluation] = []
        self._command = command
        self.root_dir = root_dir = folder / "run"
        self._metrics = _GrowingFile(root_dir / "metrics.jsonl")
        self._evals = _GrowingFile(root_dir / "eval.jsonl")
        self._console = folder / "console.txt"
        environ = {k: v for k, v in os.environ.items() if not k.startswith(_TUNING_PREFIXES)}
        self._start = time.monotonic()
        with self._console.open("wb") as console:
            self._process = subprocess.Popen(
                [*command.prefix, command.program, *command.args, f"--root_dir={root_dir}"],
                cwd=layout.REPO,
                env={**environ, **command.environ},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def age_secs(self) -> float:
        return time.monotonic() - self._start

    def poll(self) -> bool:
        """Extends `updates` and `evaluations`, and returns whether the trainer still runs.

        Raises:
            BenchmarkError: The trainer failed, or has made no update for too long.
        """
        status = self._process.poll()
        self._read_records()
        if status:
            raise self.failure(f"exited with status {status}")
        last_secs = self.updates[-1].seen_secs if self.updates else 0.0
        if self.age_secs - last_secs > _STALL_TIMEOUT_SECS:
            raise self.failure(f"made no update for {_STALL_TIMEOUT_SECS} s")
        return status is None

    def failure(self, what: str) -> BenchmarkError:
        """Returns an error that says `what` the trainer did, with the end of its output."""
        tail = self._console.read_text(errors="replace").splitlines()[-20:]
        return BenchmarkError("\n".join([f"`{self._command}` {what}.", *tail]))

    def stop(self) -> None:
        """Asks the trainer to stop, then kills whatever is left of its process group."""
        self._process.terminate()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_TIMEOUT_SECS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._process.wait(_STOP_TIMEOUT_SECS)

    def _read_records(self) -> None:
        metrics, evals = self._metrics.new_lines(), self._evals.new_lines()
        secs = self.age_secs
        self.updates += [
            Update(
                line["env_steps"],
                line.get("train_steps"),
                line["wall_secs"],
                secs,
                line.get("train_return"),
            )
            for line in metrics
            if line.get("train_steps") != 0  # A replay buffer is still being filled.
        ]
        self.evaluations += [
            Evaluation(
                line["env_steps"],
                line["train_steps"],
                line["eval_return"],
                secs - line.get("paused_secs", 0),
            )
            for line in evals
        ]


@contextlib.contextmanager
def launch(command: Command) -> Iterator[Training]:
    """Runs `command` on a temporary `root_dir` for the length of the `with` block."""
    with tempfile.TemporaryDirectory(prefix="distrl-benchmark-") as folder:
        training = Training(command, Path(folder))
        try:
            yield training
        finally:
            training.stop()
