"""Prints the learner's messages and its progress bar."""

import collections
import datetime
import logging
import sys
import threading
import time
from typing import Any

import rich.progress

from distrl.system import threads

logger = logging.getLogger(__name__)

_REFRESH_SECS, _PLAIN_LINE_SECS = 0.2, 5.0
_RATE_WINDOW = 50  # Steps per second are averaged over this many refreshes of the display.


def say(text: str) -> None:
    """Prints a line for the user, and also writes it to the log."""
    logger.debug("%s", text)
    print(text, flush=True)


def figure(value: float, decimals: int = 1) -> str:
    """Formats a return with `decimals` places, or 3 significant digits if its size is below 1."""
    return f"{value:.3g}" if 0 < abs(value) < 1 else f"{value:,.{decimals}f}"


class ProgressDisplay:
    """Shows a progress bar on a terminal, or prints a line every few seconds if stdout is not one.

    Assign an iteration's metrics to `latest` to have them shown.
    """

    def __init__(self, unit: str, total: int) -> None:
        """`unit` names the metric that counts steps, and `total` is its value at the end."""
        self._unit, self._total = unit, total
        self._recent: collections.deque[tuple[int, float]] = collections.deque(maxlen=_RATE_WINDOW)
        self._next_line = 0.0
        self._bar = None
        if sys.stdout.isatty():
            columns = (rich.progress.BarColumn(20), rich.progress.TextColumn("{task.description}"))
            self._bar = rich.progress.Progress(*columns, auto_refresh=False, redirect_stderr=False)
            self._task = self._bar.add_task("", total=total)
        self.latest: dict[str, Any] | None = None  # The metrics to show.
        self._lock, self._closed = threading.Lock(), threading.Event()
        # Print from a background thread, because a write to a terminal or pipe can block forever.
        threads.repeat(self._refresh, _REFRESH_SECS, self._closed)

    def _refresh(self) -> None:
        with self._lock:
            metrics, self.latest = self.latest, None
            if metrics and not self._closed.is_set():
                self._show(metrics)

    def _show(self, metrics: dict[str, Any]) -> None:
        steps = metrics[self._unit]
        self._recent.append((steps, metrics["wall_secs"]))
        text = self._describe(steps, metrics["train_return"])
        if self._bar:
            self._bar.update(self._task, completed=steps, description=text)
            self._bar.start()
            self._bar.refresh()
        elif time.monotonic() >= self._next_line or steps == self._total:
            self._next_line = time.monotonic() + _PLAIN_LINE_SECS
            say(text)

    def close(self) -> None:
        """Shows any metrics that are still pending, and stops the display."""
        self._refresh()
        self._closed.set()
        if self._bar and self._recent:
            self._bar.stop()

    def _describe(self, steps: int, train_return: float | None) -> str:
        parts = [f"{100 * steps // self._total:3d}% {steps:,} steps"]
        parts.append("return -" if train_return is None else f"return {figure(train_return)}")
        recent, secs = (b - a for a, b in zip(self._recent[0], self._recent[-1], strict=True))
        if recent and secs > 0:
            left = datetime.timedelta(seconds=round((self._total - steps) * secs / recent))
            parts += [f"{recent / secs:,.0f} steps/s", f"{left} left"]
        return "  ".join(parts)
