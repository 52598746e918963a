"""Lets only one learner use a run folder at a time, on any file system and across hosts.

The holder rewrites a small lease file every few seconds. A holder on this machine is alive if its
process exists. A holder on another machine is presumed dead once the file stops changing.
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
# The file is padded to this many bytes, so that a store that caches its length still reads it all.
_LENGTH = 1024
_FIELDS = {"token", "host", "pid", "process_table"}


class Lease:
    """A context manager that gives one learner the sole use of a run folder, by a lease file.

    It renews the file in the background. If another learner takes over, this process ends.
    """

    def __init__(self, folder: Folder, address: str) -> None:
        """`folder` is the run folder. The replay server's `address` is kept for `distrl status`."""
        self._folder = folder
        self._holder = {
            "token": uuid.uuid4().hex,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "process_table": _process_table(),
            "started": _start_time(os.getpid()),
            "address": address,
        }
        self.presence: Presence | None = None  # Set once the folder holds the run.
        self._lock = threading.RLock()
        self._released = threading.Event()

    def __enter__(self) -> Self:
        # The lock settles a race on one machine. `verify` settles a race between machines.
        with self._folder.locked(""):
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
        """Raises DistrlError if this learner no longer holds the lease, or if the run is gone.

        Call this before writing, because a learner that was frozen may have been replaced
        meanwhile.
        """
        with self._lock:
            if self.presence:
                self.presence.follow()
            current = holder(self._folder)
        # A damaged lease does not count as a takeover, and the next renewal repairs it.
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
    """Returns the lease record of the learner that holds the folder, or None if there is no lease.

    That learner may be dead. A damaged lease may still belong to a live learner, so it is returned
    as a record whose token is None.
    """
    if (data := folder.read(LEASE)) is None:
        return None
    with contextlib.suppress(ValueError):
        if isinstance(record := json.loads(data), dict) and record.keys() >= _FIELDS:
            return record
    return dict.fromkeys(_FIELDS) | {"data": data}


def require_free(folder: Folder) -> None:
    """Raises FatalError if a live learner holds the folder.

    If the holder is on another machine, this waits up to `EXPIRY_SECS` to see whether it renews.
    """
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
        folder.remove(LEASE)  # The lease has expired, so spare the next caller the wait.


def _describe(learner: dict[str, Any]) -> str:
    if learner["token"] is None:
        return f"an unknown learner (its {LEASE} is damaged)"
    return f"the learner with process id {learner['pid']} on {learner['host']}"


def _process_table() -> str:
    """Returns a string that two processes share exactly when they see the same process ids."""
    boot = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"


def _start_time(pid: int) -> str | None:
    """Returns the start time of a process, which tells it from a later one with the same id.

    Returns None if the process has ended.
    """
    try:
        state, *fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if state == "Z" else fields[18]
