"""Keeps a run folder to one learner at a time, on any file system and across hosts.

The holder rewrites a small file every few seconds. A holder on this machine is checked by its
process; one elsewhere is taken for dead when the file stops changing.
"""

import contextlib
import json
import logging
import os
import pathlib
import socket
import threading
import time
import uuid
from typing import Any, Self

from distrl.errors import DistrlError, FatalError
from distrl.storage.files import Folder
from distrl.storage.presence import Presence
from distrl.system import threads

logger = logging.getLogger(__name__)

LEASE = "learner.lease"
_RENEW_SECS = 2.0
EXPIRY_SECS = 10.0
_LENGTH = 1024  # Of the file, so that a store that remembers the last one's reads it whole.
_FIELDS = {"token", "host", "pid", "process_table"}


class Lease:
    """A context manager that holds the folder. Losing it to another learner ends the role."""

    def __init__(self, folder: Folder, address: str) -> None:
        """`address` is recorded for `distrl status`."""
        self._folder = folder
        self._holder = {
            "token": uuid.uuid4().hex,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "process_table": _process_table(),
            "started": _start_time(os.getpid()),
            "address": address,
        }
        self.presence: Presence | None = None  # Once the folder holds the run.
        self._lock = threading.RLock()
        self._released = threading.Event()

    def __enter__(self) -> Self:
        with self._folder.locked(""):  # Settles a tie on one machine. `verify` settles others.
            require_free(self._folder)
            self._write()
        threads.repeat(self._renew, _RENEW_SECS, self._released)
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock, contextlib.suppress(DistrlError):
            self._released.set()
            self.verify()
            self._folder.remove(LEASE)

    def verify(self) -> None:
        """Call before writing: a learner that was frozen may have been replaced meanwhile."""
        with self._lock:
            if self.presence:
                self.presence.follow()
            current = holder(self._folder)
        # A damaged lease is nobody's, and the next renewal mends it.
        if current is None or current["token"] not in (self._holder["token"], None):
            successor = _describe(current) if current else "another learner"
            raise DistrlError(f"{self._folder.root} was taken over by {successor}.")

    def _renew(self) -> None:
        with self._lock:
            if not self._released.is_set():
                self.verify()
                self._write()
                if self.presence:
                    self.presence.require_in_place()

    def _write(self) -> None:
        text = json.dumps(self._holder | {"renewed": time.time()})
        self._folder.write(LEASE, text.ljust(_LENGTH).encode())


def holder(folder: Folder) -> dict[str, Any] | None:
    """The last learner to take the folder and not give it back. It may be dead.

    A lease that cannot be read may still be a live learner's. Its token is None.
    """
    if (data := folder.read(LEASE)) is None:
        return None
    with contextlib.suppress(ValueError):
        if isinstance(record := json.loads(data), dict) and record.keys() >= _FIELDS:
            return record
    return dict.fromkeys(_FIELDS) | {"data": data}


def require_free(folder: Folder) -> None:
    """Returns once no live learner holds the folder, or raises as soon as one is seen to."""
    first = holder(folder)
    if first is None:
        return
    elsewhere = first["process_table"] != _process_table()
    if not elsewhere:
        alive = _start_time(first["pid"]) == first.get("started")
    else:
        logger.warning(
            "Waiting up to %g s for the lease of %s to expire.", EXPIRY_SECS, _describe(first)
        )
        deadline = time.monotonic() + EXPIRY_SECS
        while (latest := holder(folder)) == first and time.monotonic() < deadline:
            time.sleep(0.5)
        alive = latest not in (first, None)
    if alive:
        raise FatalError(
            f"{folder.root} is in use by {_describe(first)}. Stop it, or use another --root_dir."
        )
    if elsewhere and holder(folder) == first:
        folder.remove(LEASE)  # So that the next to ask need not wait again.


def _describe(learner: dict[str, Any]) -> str:
    if learner["token"] is None:
        return f"an unknown learner (its {LEASE} is damaged)"
    return f"the learner with process id {learner['pid']} on {learner['host']}"


def _process_table() -> str:
    """Equal for two processes exactly when each can look up the other's process id."""
    boot = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"


def _start_time(pid: int) -> str | None:
    """Tells a process from a later one with the same id. None if it has ended."""
    try:
        state, *fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if state == "Z" else fields[18]
