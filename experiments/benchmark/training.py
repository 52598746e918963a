"""Starts a trainer as a child process, follows its `metrics.jsonl` and stops it."""

import contextlib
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

import layout
from errors import BenchmarkError

_STALL_TIMEOUT_SECS = 180
_STOP_TIMEOUT_SECS = 10
# No contender inherits tuning from the caller's shell: each gets only what its command states.
_TUNING_PREFIXES = ("OPENBLAS_", "OMP_", "MKL_", "XLA_", "JAX_", "TF_NUM_", "PJRT_", "NPROC")


@dataclasses.dataclass(frozen=True)
class Command:
    """A trainer's command line, less `--root_dir`. It runs in the repository's root."""

    program: Path
    args: tuple[str, ...]
    environ: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        """The command as a shell takes it, with no path that is particular to this machine."""
        inside = self.program.is_relative_to(layout.REPO)
        program = self.program.relative_to(layout.REPO) if inside else self.program.name
        assignments = [f"{name}={shlex.quote(value)}" for name, value in self.environ.items()]
        return " ".join([*assignments, shlex.join([str(program), *self.args, "--root_dir=DIR"])])


@dataclasses.dataclass(frozen=True)
class Update:
    """One line of `metrics.jsonl`."""

    env_steps: int
    wall_secs: float  # By the trainer's clock.
    seen_secs: float  # By the benchmark's clock, from just before the process was created.


class Training:
    """A running trainer. Made by `launch`."""

    def __init__(self, command: Command, folder: Path) -> None:
        self.updates: list[Update] = []
        self._command = command
        self._metrics = folder / "run" / "metrics.jsonl"
        self._console = folder / "console.txt"
        self._bytes_read = 0
        environ = {k: v for k, v in os.environ.items() if not k.startswith(_TUNING_PREFIXES)}
        self._start = time.monotonic()
        with self._console.open("wb") as console:
            self._process = subprocess.Popen(
                [command.program, *command.args, f"--root_dir={self._metrics.parent}"],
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

    def poll(self) -> bool:
        """Appends new lines to `updates`, and returns whether the trainer is still running.

        Raises:
            BenchmarkError: The trainer failed, or has made no update for too long.
        """
        status = self._process.poll()
        self._read_updates()
        if status:
            raise self.failure(f"exited with status {status}")
        last_secs = self.updates[-1].seen_secs if self.updates else 0.0
        if time.monotonic() - self._start - last_secs > _STALL_TIMEOUT_SECS:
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

    def _read_updates(self) -> None:
        if not self._metrics.exists():
            return
        with self._metrics.open("rb") as file:
            file.seek(self._bytes_read)
            *lines, _unfinished = file.read().split(b"\n")
        seen_secs = time.monotonic() - self._start
        for line in lines:
            self._bytes_read += len(line) + 1
            metrics = json.loads(line)
            self.updates.append(Update(metrics["env_steps"], metrics["wall_secs"], seen_secs))


@contextlib.contextmanager
def launch(command: Command) -> Iterator[Training]:
    """Runs `command` on a temporary `root_dir` for the length of the `with` block."""
    with tempfile.TemporaryDirectory(prefix="distrl-benchmark-") as folder:
        training = Training(command, Path(folder))
        try:
            yield training
        finally:
            training.stop()
