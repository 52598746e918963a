"""Detects an environment, or other watched work, that hangs."""

import contextlib
import sys
import threading
import traceback
from collections.abc import Iterator

from distrl.errors import DistrlError
from distrl.system import threads
from distrl.system.clock import AwakeClock


class Watchdog:
    """Ends this process if watched work goes too long without calling `tick`.

    The error names the function and line at which the work is stuck.
    """

    def __init__(self, env_name: str, timeout_secs: float) -> None:
        self._env_name, self.timeout_secs = env_name, timeout_secs
        self._ticks = 0
        self._watched_thread: int | None = None
        self._clock = AwakeClock()
        self._last_change = (0, 0.0)
        threads.repeat(self._inspect, 0.25, until=threading.Event())

    def tick(self) -> None:
        """Signals that the watched work has advanced, which restarts the timeout."""
        self._ticks += 1

    @contextlib.contextmanager
    def watching(self, work: str = "", timeout_secs: float = 0.0) -> Iterator[None]:
        """Watches the calling thread for the duration of the block.

        By default an error blames the environment, after the watchdog's own timeout. For other
        work, pass its name as `work` along with its `timeout_secs`.
        """
        self.tick()
        self._work = work or self._env_name
        self._limit_secs = timeout_secs or self.timeout_secs
        self._flag = "" if work else " (--step_timeout_secs)"
        self._watched_thread = threading.get_ident()
        try:
            yield
        finally:
            self._watched_thread = None

    def _inspect(self) -> None:
        now, thread, (ticks, since) = self._clock(), self._watched_thread, self._last_change
        if thread is None or ticks != self._ticks:
            self._last_change = (self._ticks, now)
        elif now - since > self._limit_secs:
            frame = traceback.extract_stack(sys._current_frames()[thread], limit=1)[0]
            raise DistrlError(
                f"{self._work} hung: a call has blocked for {self._limit_secs:g} s{self._flag}, "
                f"in {frame.name} at {frame.filename}:{frame.lineno}."
            )
