"""Time as a watcher sees it."""

import time

_LONGEST_GAP_SECS = 1.0


class AwakeClock:
    """Counts only the time this process ran, so that a pause is not blamed on others.

    A process that was suspended or swapped out has heard nothing for a long time, though its peers
    may all be well. The clock must be read several times a second; longer gaps count as one second.
    """

    def __init__(self) -> None:
        self._state = (time.monotonic(), 0.0)

    def __call__(self) -> float:
        (last_read, awake_secs), now = self._state, time.monotonic()
        awake_secs += min(now - last_read, _LONGEST_GAP_SECS)
        self._state = (now, awake_secs)
        return awake_secs
