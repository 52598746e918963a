"""A role in a child process, tied to its parent by a pipe and by death."""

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
_NICENESS = 5  # When cores are short, all workers wait for the learner.


@dataclasses.dataclass(frozen=True)
class Role:
    name: str
    main: process.Main
    runs_environments: bool = False
    needs_tensorflow: bool = True  # If not, it starts while the parent is still importing that.
    # Forking shares the parent's imports, which makes starts and restarts quick.
    start_method: str = "fork"


class Child:
    """The parent's side. The child sends a sign of life every second, and its error at the end."""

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


def end_with(parent: int, number: signal.Signals) -> None:
    """This process gets the signal when the thread of `parent` that started it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
    if os.getppid() != parent:
        os._exit(1)  # It died before the line above could take effect.


def _run_child(role: Role, title: str, pipe: Connection, parent: int) -> None:
    end_with(parent, signal.SIGKILL)
    for number in process.STOP_SIGNALS:  # The terminal's signals reach us too; the parent directs.
        if number != signal.SIGTERM:
            signal.signal(number, lambda *_: None)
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
