"""Keeps a set of child processes running until one of them, the chief, has finished."""

import collections
import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import time
from collections.abc import Callable

from distrl.errors import DistrlError, FatalError, Interrupted, describe_exit
from distrl.system import process
from distrl.system.child import Child, Role
from distrl.system.clock import AwakeClock

logger = logging.getLogger(__name__)

_MAX_CRASHES, _CRASH_WINDOW_SECS = 3, 600.0
_MAX_KILLS = 10
_STOP_SECS = 4.3


class Supervisor:
    """Restarts a role that dies or freezes, and gives up on one that keeps failing.

    It starts no thread and runs no TensorFlow operation, so that it can fork at any time.
    """

    def __init__(
        self,
        group: Callable[[], list[Role]],
        others: list[Role],
        label: str,
        frozen_after_secs: float,
        progress: Callable[[], int],
    ) -> None:
        """`group` returns the roles that must start and restart together, with the chief first.

        Each of `others` restarts alone. `label` ends each child's process title. A child that sends
        no heartbeat for `frozen_after_secs` is killed. `progress` returns a number that rises as
        the run advances.
        """
        self._make_group, self._others = group, others
        self._label, self._progress = label, progress
        self._group: list[Role] = []
        self._frozen_after_secs = frozen_after_secs
        self._clock = AwakeClock()
        self._children: dict[str, Child] = {}
        # Maps (role name, whether it was killed) to the (time, progress) of each failure.
        self._failures: dict[tuple[str, bool], list[tuple[float, int]]] = collections.defaultdict(
            list
        )
        self._shown: set[str] = set()

    def run(self, load_tensorflow: Callable[[], object]) -> None:
        """Starts the roles, and returns when the chief exits cleanly.

        `load_tensorflow` is called before the roles that need TensorFlow start. No child outlives
        this call or this process.
        """
        try:
            for role in self._others:
                if not role.needs_tensorflow:
                    self._start(role)
            load_tensorflow()
            for child in list(self._children.values()):
                self._inspect(child)  # Raise before the run begins if a role refused to start.
            # Handle signals only in the loop below, so that none interrupts the start of a child.
            signals: list[int] = []
            for number in process.STOP_SIGNALS:
                signal.signal(number, lambda number, _: signals.append(number))
            self._start_group()
            for role in self._others:
                if role.needs_tensorflow:
                    self._start(role)
            while self._group[0].name in self._children:
                sentinels = [child.process.sentinel for child in self._children.values()]
                multiprocessing.connection.wait(sentinels, timeout=0.1)
                if signals:
                    raise Interrupted(signals[0])
                # Inspect killed children first, as a kill may be why the rest of a group failed.
                for child in sorted(self._children.values(), key=lambda c: c.process.exitcode or 0):
                    if child in self._children.values() and self._group[0].name in self._children:
                        self._inspect(child)
        finally:
            self._stop()

    def _start(self, role: Role) -> None:
        self._children[role.name] = Child(role, f"distrl {role.name} {self._label}", self._clock())

    def _start_group(self) -> None:
        """Starts a new group, after killing the old one, which may be waiting for a dead member."""
        for role in self._group:
            if child := self._children.pop(role.name, None):
                child.process.kill()
                child.process.join(_STOP_SECS)
                child.pipe.close()
        self._group = self._make_group()
        for role in self._group:
            self._start(role)

    def _inspect(self, child: Child) -> None:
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
            raise FatalError(child.error.removeprefix(process.ERROR_PREFIX))
        if exit_code != 0 or child.error:
            self._record_failure(name, exit_code, child.error)
            if child.role in self._group:
                self._start_group()
            else:
                self._start(child.role)

    def _record_failure(self, name: str, exit_code: int, error: str | None) -> None:
        """Logs why the role `name` failed, and raises DistrlError if it has failed too often.

        `error` is the text that its process reported, or None if there is only the `exit_code`.
        """
        error = (error or describe_exit(exit_code)).removeprefix(process.ERROR_PREFIX)
        if "\n" in error and error not in self._shown:
            self._shown.add(error)
            logger.warning("%s", error)
        summary = _headline(error).removeprefix("distrl: ").rstrip(".")

        # A kill comes from outside, so kills end the run only if it makes no progress between them.
        killed = exit_code in (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM)
        now, progress = self._clock(), self._progress()
        failures = self._failures[name, killed]
        failures.append((now, progress))
        limit = _MAX_KILLS if killed else _MAX_CRASHES
        if len(failures) >= limit:
            first_at, stalled = failures[-limit][0], progress <= failures[-limit][1]
            if stalled or (not killed and now - first_at < _CRASH_WINDOW_SECS):
                raise DistrlError(f"{name} has failed {limit} times, so the run ends: {summary}.")
        names = [role.name for role in self._group]
        along = " and its group" if name in names and len(names) > 1 else ""
        logger.warning("Restarting %s%s: %s.", name, along, summary)

    def _stop(self) -> None:
        """Stops the chief first, with time to save its work. The others have nothing to save."""
        deadline = time.monotonic() + _STOP_SECS
        if self._group and (chief := self._children.get(self._group[0].name)):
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
    """Returns the line of a traceback that names the exception."""
    lines = error.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    return next((line for line in lines if line[:1].strip()), error)
