"""Starts background threads. An exception in one ends the role (see `system.process`)."""

import threading
from collections.abc import Callable


class RoleThread(threading.Thread):
    """A thread that distrl started, as opposed to one that an environment started."""


def start(work: Callable[[], object]) -> threading.Thread:
    """Calls `work` in a new daemon thread, and returns the thread."""
    thread = RoleThread(target=work, daemon=True)
    thread.start()
    return thread


def repeat(work: Callable[[], object], period_secs: float, until: threading.Event) -> None:
    """Calls `work` in the background after each wait of `period_secs`, until `until` is set."""

    def loop() -> None:
        while not until.wait(period_secs):
            work()

    start(loop)
