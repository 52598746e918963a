"""Background threads. An exception in one ends the role: see `launch.process`."""

import threading
from collections.abc import Callable


class RoleThread(threading.Thread):
    """One of distrl's own, as opposed to one that an environment started."""


def start(work: Callable[[], object]) -> threading.Thread:
    thread = RoleThread(target=work, daemon=True)
    thread.start()
    return thread


def repeat(work: Callable[[], object], period_secs: float, until: threading.Event) -> None:
    """Calls `work` in the background, after every period."""

    def loop() -> None:
        while not until.wait(period_secs):
            work()

    start(loop)
