"""Runs a role in a child process that reports to its parent by a pipe, and dies with the parent."""

import atexit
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
from multiprocessing.connection import Connection
from typing import Any

import setproctitle

from distrl.system import process, threads

logger = logging.getLogger(__name__)

_PR_SET_PDEATHSIG = 1
_NICENESS = 5  # Workers yield the CPU to the learner, because they all wait for its updates.


@dataclasses.dataclass(frozen=True)
class Role:
    """Describes a child process: its name, its main function and how to start it."""

    name: str
    main: process.Main
    runs_environments: bool = False  # If so, it gets a lower priority and its own process group.
    needs_tensorflow: bool = True  # If not, it starts before the parent imports TensorFlow.
    # Forking shares the parent's imports, which makes starts and restarts quick.
    start_method: str = "fork"


class Child:
    """Starts a role's process, and is the parent's handle on that process.

    The child sends a heartbeat every second, and its error message if it fails.
    """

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
        """Reads the child's pending heartbeats and error text, without blocking.

        Stores any error in `error`. If anything arrived, sets `heard_at` to `now`, in seconds.
        """
        with contextlib.suppress(EOFError, OSError):
            while self.pipe.poll():
                self.error = self.pipe.recv_bytes().decode() or self.error
                self.heard_at = now


def end_with(parent: int, number: signal.Signals) -> None:
    """Has Linux send signal `number` to this process when the thread that started it ends.

    `parent` is the id of that thread's process. If it has already died, this process exits at once.
    """
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
    if os.getppid() != parent:
        os._exit(1)  # The parent died before `prctl` took effect.


def _run_child(role: Role, title: str, pipe: Connection, parent: int) -> None:
    end_with(parent, signal.SIGKILL)
    # The terminal's signals also reach children. Ignore them, and wait for the parent's SIGTERM.
    for number in process.STOP_SIGNALS:
        if number != signal.SIGTERM:
            signal.signal(number, lambda *_: None)
    if role.runs_environments:
        os.nice(_NICENESS)
        _take_descendants_along()
    atexit._clear()  # The inherited exit handlers are for the parent to run.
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
    """Makes any processes that the environments start end with this process, however it ends.

    A shell in this process's group waits for a pipe from this process to close, and then kills the
    whole group.
    """
    os.setpgid(0, 0)
    reader, writer = os.pipe()
    subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=reader)
    os.close(reader)
    pipe = os.fdopen(writer, "wb")
    os.register_at_fork(after_in_child=pipe.close)
