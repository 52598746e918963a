"""Keeps a set of child processes running until one of them, the chief, is done."""

import atexit
import collections
import contextlib
import ctypes
import dataclasses
import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import setproctitle

from distrl.core import threads
from distrl.core.clock import AwakeClock
from distrl.core.errors import DistrlError, FatalError, Interrupted
from distrl.launch import process

logger = logging.getLogger(__name__)

_MAX_CRASHES, _CRASH_WINDOW_SECS = 3, 600.0
_MAX_KILLS = 10
_STOP_SECS = 4.3
_PR_SET_PDEATHSIG = 1
_NICENESS = 5  # When cores are short, all workers wait for the learner.


@dataclasses.dataclass(frozen=True)
class Role:
    name: str
    main: process.Main
    runs_environments: bool = False
    # Forking shares the parent's imports, which makes starts and restarts quick.
    start_method: str = "fork"


class RoleFailed(DistrlError):
    """A child's error, already worded for the user."""

    def __init__(self, text: str, exit_code: int) -> None:
        super().__init__(text.removeprefix(process.ERROR_PREFIX))
        self.exit_code = exit_code


class _Child:
    def __init__(self, role: Role, title: str, now: float) -> None:
        context: Any = multiprocessing.get_context(role.start_method)
        self.pipe, far_end = context.Pipe(duplex=False)
        self.role, self.heard_at = role, now
        self.error: str | None = None
        self.process = context.Process(target=_run_child, args=(role, title, far_end, os.getpid()))
        self.process.start()
        far_end.close()
        logger.debug("Started %s as process %d.", role.name, self.process.pid)

    def listen(self, now: float) -> None:
        with contextlib.suppress(EOFError, OSError):
            while self.pipe.poll():
                self.error = self.pipe.recv_bytes().decode() or self.error
                self.heard_at = now


class Supervisor:
    """Restarts a role that dies or freezes, and gives up on one that keeps failing.

    It starts no thread and runs no TensorFlow operation, so that it can fork at any time.
    """

    def __init__(
        self, roles: list[Role], label: str, frozen_after_secs: float, progress: Callable[[], int]
    ) -> None:
        """The first role is the chief. `progress` gives a number that rises as the run advances."""
        self._roles, self._label, self._progress = roles, label, progress
        self._frozen_after_secs = frozen_after_secs
        self._clock = AwakeClock()
        self._children: dict[str, _Child] = {}
        # When, and at what progress: by role, and by whether it was killed.
        self._failures: dict[tuple[str, bool], list[tuple[float, int]]] = collections.defaultdict(
            list
        )
        self._shown: set[str] = set()

    def run(self) -> None:
        """Returns when the chief exits cleanly. No child outlives the call, or this process."""
        # Signals are taken only between steps, so that none finds a child half started.
        signal.pthread_sigmask(signal.SIG_BLOCK, process.STOP_SIGNALS)
        try:
            for role in self._roles:
                self._start(role)
            while self._roles[0].name in self._children:
                sentinels = [child.process.sentinel for child in self._children.values()]
                multiprocessing.connection.wait(sentinels, timeout=0.1)
                if received := signal.sigtimedwait(process.STOP_SIGNALS, 0):
                    raise Interrupted(received.si_signo)
                for child in list(self._children.values()):
                    self._inspect(child)
        finally:
            self._stop()

    def _start(self, role: Role) -> None:
        self._children[role.name] = _Child(role, f"distrl {role.name} {self._label}", self._clock())

    def _inspect(self, child: _Child) -> None:
        name, exit_code, now = child.role.name, child.process.exitcode, self._clock()
        child.listen(now)
        if exit_code is None:
            if now - child.heard_at > self._frozen_after_secs:
                child.error = f"hung: no sign of life for {self._frozen_after_secs:g} s"
                child.process.kill()
            return
        del self._children[name]
        child.pipe.close()
        if exit_code == FatalError.exit_code and child.error:
            raise RoleFailed(child.error, exit_code)
        if exit_code != 0 or child.error:
            self._judge(name, exit_code, child.error)
            self._start(child.role)

    def _judge(self, name: str, exit_code: int, error: str | None) -> None:
        """Says what happened to a role, and raises if it has happened too often."""
        if exit_code < 0:
            error = error or f"killed by {signal.Signals(-exit_code).name}"
        error = (error or f"exit code {exit_code}").removeprefix(process.ERROR_PREFIX)
        if "\n" in error and error not in self._shown:
            self._shown.add(error)
            logger.warning("%s", error)
        summary = _headline(error).removeprefix("distrl: ").rstrip(".")

        # A kill comes from outside, and is no fault of the role's unless the run gets nowhere.
        killed = exit_code in (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM)
        now, progress = self._clock(), self._progress()
        failures = self._failures[name, killed]
        failures.append((now, progress))
        limit = _MAX_KILLS if killed else _MAX_CRASHES
        if len(failures) >= limit:
            first_at, stalled = failures[-limit][0], progress <= failures[-limit][1]
            if stalled or (not killed and now - first_at < _CRASH_WINDOW_SECS):
                raise DistrlError(f"{name} has failed {limit} times, so the run ends: {summary}.")
        logger.warning("Restarting %s: %s.", name, summary)

    def _stop(self) -> None:
        """The chief gets time to save its work. The others hold nothing worth waiting for."""
        deadline = time.monotonic() + _STOP_SECS
        if chief := self._children.get(self._roles[0].name):
            chief.process.terminate()
            os.kill(chief.process.pid, signal.SIGCONT)
            chief.process.join(deadline - time.monotonic())
        for child in self._children.values():
            child.process.terminate()
        deadline = min(deadline, time.monotonic() + 1.5)
        for child in self._children.values():
            child.process.join(max(0, deadline - time.monotonic()))
            child.process.kill()
        for child in self._children.values():
            child.process.join(0.5)


def _headline(error: str) -> str:
    """The line of a traceback that names the exception."""
    lines = error.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    return next((line for line in lines if line[:1].strip()), error)


def _run_child(role: Role, title: str, pipe: Connection, parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)  # It died before the line above could take effect.
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches us too; the parent directs.
    if role.runs_environments:
        os.nice(_NICENESS)
        _take_descendants_along()
    atexit._clear()  # What the parent has to clean up is its own.
    os.environ["SPT_NOENV"] = "1"
    setproctitle.setproctitle(title)
    lock = threading.Lock()

    def send(text: str = "") -> None:
        with lock:
            pipe.send_bytes(text.encode(errors="backslashreplace"))

    def main(stack: contextlib.ExitStack) -> None:
        threads.repeat(send, 1.0, until=threading.Event())
        role.main(stack)

    process.run(main, report=send, stop_signals=[signal.SIGTERM])


def _take_descendants_along() -> None:
    """However this process ends, any that its environments started end with it.

    A shell in its process group waits for the pipe from it to close, and then kills the group.
    """
    os.setpgid(0, 0)
    reader, writer = os.pipe()
    subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=reader)
    os.close(reader)
    pipe = os.fdopen(writer, "wb")
    os.register_at_fork(after_in_child=pipe.close)
