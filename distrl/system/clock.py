"""Measures time for timeouts, leaving out periods in which this process was not running."""

import time

_LONGEST_GAP_SECS = 1.0


class AwakeClock:
    """A callable that returns the seconds since its creation, not counting long pauses.

    A process that was suspended or swapped out has heard nothing from its peers, though they may
    all be healthy, so that pause must not cause a timeout. Read the clock several times a second,
    because any gap between readings counts as at most one second.
    """

    def __init__(self) -> None:
        self._state = (time.monotonic(), 0.0)

    def __call__(self) -> float:
        (last_read, awake_secs), now = self._state, time.monotonic()
        awake_secs += min(now - last_read, _LONGEST_GAP_SECS)
        self._state = (now, awake_secs)
        return awake_secs
