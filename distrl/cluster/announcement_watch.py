"""Lets any process other than the learner follow a run through the learner's announcements."""

import logging
import threading

from distrl.cluster import messaging, protocol
from distrl.cluster.protocol import RunAnnouncement, VersionMismatch
from distrl.errors import DistrlError, FatalError
from distrl.replay.connection import Connection
from distrl.system import threads
from distrl.system.clock import AwakeClock

logger = logging.getLogger(__name__)


class AnnouncementWatch:
    """Polls for the learner's latest announcement in the background.

    A background thread raises `DistrlError` if the run has not ended and no new announcement
    arrives for `timeout_secs`.
    """

    def __init__(self, connection: Connection, timeout_secs: float) -> None:
        self._address, self._timeout_secs = connection.address, timeout_secs
        self._connected = connection.connected
        self._latest: RunAnnouncement | None = None
        self._changed = threading.Condition()
        self.hurried = True  # Whether to poll fast, as a worker does while it waits to join.
        self._clock = AwakeClock()
        self._last_beat = self._reminded = 0.0
        self._closed = threading.Event()
        messaging.listen(
            connection, protocol.ANNOUNCEMENT_TABLE, self._on_announcement, self._pause_secs
        )
        threads.repeat(self._enforce_deadline, 0.25, self._closed)

    @property
    def silent_secs(self) -> float:
        """The time since the announcement last changed, or since the watch began."""
        return self._clock() - self._last_beat

    def read(self) -> RunAnnouncement:
        """Returns the latest announcement, and waits if none has arrived yet."""
        with self._changed:
            while self._latest is None:
                self._changed.wait()
            return self._latest

    def read_live(self) -> RunAnnouncement:
        """Waits for an announcement from a live learner or of an ended run, and returns it.

        Unlike `read`, this does not accept the last announcement of a learner that has died.
        """
        first = self.read()
        while not (first.ended or self.wait_for_another(first, self._timeout_secs)):
            pass  # `_enforce_deadline` ends the wait.
        return self.read()

    def wait_for_another(self, seen: RunAnnouncement, timeout_secs: float) -> bool:
        """Waits for an announcement newer than `seen`. Returns False on a timeout."""
        with self._changed:
            return self._changed.wait_for(lambda: self._latest is not seen, timeout_secs)

    def close(self) -> None:
        """Stops enforcing the timeout."""
        self._closed.set()

    def _pause_secs(self) -> float:
        return 0.02 if self.hurried and self.silent_secs < 1 else 0.25

    def _on_announcement(self, announcement: RunAnnouncement | VersionMismatch, _: bytes) -> None:
        if isinstance(announcement, VersionMismatch):
            raise FatalError(str(announcement))
        with self._changed:
            if announcement != self._latest:
                self._latest, self._last_beat = announcement, self._clock()
                self._changed.notify_all()

    def _enforce_deadline(self) -> None:
        silent_secs = self.silent_secs
        if not self._connected.is_set() or (self._latest and self._latest.ended):
            return  # The run is over, or the connection will time out with a better error.
        if silent_secs > self._timeout_secs:
            raise DistrlError(
                f"Gave up on the learner: none has been at the replay server {self._address} for "
                f"{self._timeout_secs:g} s (--connect_timeout_secs)."
            )
        if silent_secs > 10 and self._clock() > self._reminded:
            self._reminded = self._clock() + 30
            logger.warning("Waiting for a learner at the replay server %s.", self._address)
