"""Sends distrl's messages to the console, and writes them and libraries' output to a log file."""

import contextlib
import faulthandler
import io
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Buffer, Iterator
from typing import TextIO

from distrl.errors import DistrlError
from distrl.storage.files import Folder
from distrl.system import threads

_STDOUT, _STDERR = 1, 2
_UPLOAD_SECS = 10.0


def take_over_stderr() -> None:
    """Separates `sys.stderr` from file descriptor 2, which C++ libraries write to.

    `sys.stderr` stays on the console. Descriptor 2 also receives all log records, and is discarded
    until `log_to` points it at a log file.
    """
    if logging.getLogger("distrl").handlers:
        return  # The parent did this before it forked this process.
    sys.stdout, sys.stderr = _console(_STDOUT), _console(os.dup(_STDERR))
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)

    to_log = logging.StreamHandler(os.fdopen(_STDERR, "w", closefd=False))
    to_log.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[to_log], force=True)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # Leave a full disk to be reported by a write that matters.
    logging.getLogger("distrl").setLevel(logging.DEBUG)
    logging.getLogger("distrl").handlers = [_to_console()]
    faulthandler.enable(sys.stderr, all_threads=False)


class _Unbreakable(io.FileIO):
    """Drops output that cannot be written, so that a closed pipe or terminal does not end a run."""

    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return memoryview(data).nbytes


def _console(descriptor: int) -> TextIO:
    raw = _Unbreakable(descriptor, "w", closefd=False)
    return io.TextIOWrapper(io.BufferedWriter(raw), errors="backslashreplace", line_buffering=True)


def show_only_warnings() -> None:
    """Hides log records below WARNING, for roles that share a console with a progress bar."""
    for handler in logging.getLogger("distrl").handlers:
        handler.setLevel(logging.WARNING)


@contextlib.contextmanager
def quiet_imports() -> Iterator[None]:
    """Hides the notices that libraries print as they load."""
    with contextlib.redirect_stderr(io.StringIO()):
        yield


@contextlib.contextmanager
def log_to(folder: Folder, role: str, *, background: bool = True) -> Iterator[None]:
    """Appends this process's log and file descriptor 2 to `logs/<role>.log` from now on.

    In a remote folder the log is uploaded when the block ends, and with `background` also every few
    seconds.
    """
    name = f"logs/{role}.log"
    if not folder.remote:
        folder.append(name, b"")
        with open(folder.path(name), "ab") as log:
            os.dup2(log.fileno(), _STDERR)
        yield
        return

    done, lock = threading.Event(), threading.Lock()
    with tempfile.NamedTemporaryFile("ab") as spool:
        os.dup2(spool.fileno(), _STDERR)
        unsent = open(spool.name, "rb")  # noqa: SIM115 - The uploads outlive this block.

    def upload() -> None:
        with lock, contextlib.suppress(DistrlError):  # A failed upload must not stop training.
            if (done.is_set() or folder.may_append()) and (text := unsent.read()):
                folder.append(name, text)

    if background:
        threads.repeat(upload, _UPLOAD_SECS, done)
    try:
        yield
    finally:
        done.set()
        upload()


def _to_console() -> logging.Handler:
    handler = logging.StreamHandler(sys.stderr)
    handler.setLevel(logging.INFO)
    over_progress_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
    handler.setFormatter(logging.Formatter(f"{over_progress_bar}%(message)s"))
    return handler
