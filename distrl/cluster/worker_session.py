"""Implements a worker's side of the protocol: it joins the run and receives messages."""

import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Self

from distrl.cluster import messaging, protocol
from distrl.cluster.announcement_watch import AnnouncementWatch
from distrl.cluster.protocol import (
    End,
    Heartbeat,
    RunAnnouncement,
    VersionMismatch,
    WorkerExit,
    WorkerMessage,
)
from distrl.core.spaces import Spaces
from distrl.errors import DistrlError, FatalError, Interrupted
from distrl.replay.connection import Connection
from distrl.system import importing, threads

logger = logging.getLogger(__name__)

_HEARTBEAT_SECS = 0.5
_CLOSING_SECS = 1.0


class WorkerSession:
    """Keeps one actor or evaluator in a run, across restarts of the learner.

    Use it as a context manager. The exit tells the learner that this worker is leaving, and why.
    """

    def __init__(
        self, connection: Connection, role: str, name: str, platform: str, timeout_secs: float
    ) -> None:
        self.connection, self._role, self._name, self._platform = connection, role, name, platform
        self._id = uuid.uuid4().hex[:12]
        self._watch = AnnouncementWatch(connection, timeout_secs)
        self._inbox: queue.SimpleQueue[tuple[WorkerMessage | RunAnnouncement, bytes]] = (
            queue.SimpleQueue()
        )
        self._mailbox: str | None = None
        self._idle_since: float | None = time.monotonic()
        self._in_run = False
        self._next: RunAnnouncement | None = None
        # The announcement of the learner whose settings this worker is using.
        self._serving: RunAnnouncement | None = None
        # This hook sees each message as it arrives, in the connection's thread. If it returns True,
        # the message counts as handled and `messages` does not yield it.
        self.intercept: Callable[[WorkerMessage, bytes], bool] = lambda *_: False
        self._left, self._closed = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._left.set()
        self._watch.close()
        if isinstance(error, Interrupted) and self._in_run:
            # Only the thread that made the environments may close them, so wait briefly for it.
            self._inbox.put((End(""), b""))
            self._closed.wait(_CLOSING_SECS)
        reason = None
        if error and not isinstance(error, Interrupted):
            reason = str(error) if isinstance(error, DistrlError) else repr(error)
        fatal = isinstance(error, FatalError) and not isinstance(error, _NotOurRun)
        messaging.send(
            self.connection, protocol.REPORTS_TABLE, WorkerExit(self._id, self._name, reason, fatal)
        )
        self.connection.flush(timeout_secs=0.5)

    @property
    def is_outdated(self) -> bool:
        """Whether this worker serves no learner yet, or one that a newer learner has replaced."""
        return not self._serving or self._watch.read().incarnation != self._serving.incarnation

    def learners(self, *, supervised: bool) -> Iterator[RunAnnouncement]:
        """Yields the announcement of each successive learner, until the run ends.

        Iterate over `messages` for each one. A `supervised` worker trusts the first announcement
        that it reads, because its replay server has never served another run.
        """
        self._next = self._watch.read() if supervised else self._watch.read_live()
        while run := self._next:
            if edited := importing.edited_since_import():
                raise DistrlError(
                    f"{self._name} has an older copy of {edited}, which has been edited since. "
                    "Start it again."
                )
            yield run
        self._closed.set()
        if not self._left.is_set():
            logger.info("The run has ended.")

    def require_spaces(self, run: RunAnnouncement, spaces: Spaces) -> None:
        """Raises `FatalError` if this worker's `spaces` differ from those announced in `run`.

        The error ends only this worker.
        """
        if str(spaces) != run.spaces:
            name = run.config["env_name"]
            raise self.refuse(f"its {name} has {spaces}, and the learner's has {run.spaces}.")

    def refuse(self, reason: str) -> FatalError:
        """Returns an error to raise, which ends this worker but lets the run continue."""
        return _NotOurRun(f"{self._name} is refused: {reason}")

    def messages(self, run: RunAnnouncement) -> Iterator[tuple[WorkerMessage, bytes]]:
        """Joins the learner that announced `run`, and yields each message with its payload.

        Stops when the run ends or another learner takes over.
        """
        self._serving, self._next = run, None
        if self._in_run:
            self._send_heartbeat(run)
        else:
            self._in_run = True
            threads.start(lambda: self._keep_in_touch(run))
        while True:
            self._idle_since = time.monotonic()
            message, payload = self._inbox.get()
            self._idle_since = None
            if isinstance(message, End) or self._left.is_set():
                return
            if isinstance(message, RunAnnouncement):
                self._next = message
                return
            yield message, payload

    def _keep_in_touch(self, first: RunAnnouncement) -> None:
        next_heartbeat, incarnation = 0.0, first.incarnation
        while not self._left.is_set():
            announcement = self._watch.read()
            self._follow(announcement, first.run_id)
            if announcement.incarnation != incarnation:
                incarnation = announcement.incarnation
                self._inbox.put((announcement, b""))
            if time.monotonic() >= next_heartbeat:
                self._send_heartbeat(self._serving or first)
                next_heartbeat = time.monotonic() + _HEARTBEAT_SECS
            self._watch.wait_for_another(announcement, timeout_secs=0.25)

    def _send_heartbeat(self, run: RunAnnouncement) -> None:
        idle_since = self._idle_since
        heartbeat = Heartbeat(
            run_id=run.run_id,
            incarnation=run.incarnation,
            worker_id=self._id,
            name=self._name,
            role=self._role,
            platform=self._platform,
            code=importing.code_digests(),
            mailbox=self._mailbox,
            idle_secs=0.0 if idle_since is None else time.monotonic() - idle_since,
        )
        messaging.send(self.connection, protocol.REPORTS_TABLE, heartbeat)

    def _follow(self, announcement: RunAnnouncement, run_id: str) -> None:
        """Raises unless `announcement` is of this worker's run, `run_id`, and reports no failure.

        Then acts on it: ends `messages` if the run is over, and reads the Reverb table (mailbox)
        that the learner has assigned to this worker.
        """
        if announcement.run_id != run_id:
            raise self.refuse(
                f"it belongs to run {run_id}, and the learner at {self.connection.address} now "
                f"has run {announcement.run_id}."
            )
        if announcement.error:
            raise _NotOurRun(f"The run has failed: {announcement.error}")
        if announcement.ended:
            self._inbox.put((End(""), b""))
        mailbox = announcement.mailboxes.get(self._id)
        self._watch.hurried = mailbox is None
        if mailbox and mailbox != self._mailbox:
            if self._mailbox:
                self.connection.unsubscribe(self._mailbox)
            else:
                logger.info("%s has joined run %s.", self._name, run_id)
            self._mailbox = mailbox
            messaging.listen(self.connection, mailbox, self._on_message)

    def _on_message(self, message: WorkerMessage | VersionMismatch, payload: bytes) -> None:
        is_ours = isinstance(message, WorkerMessage) and message.recipient.endswith(self._id)
        if isinstance(message, WorkerMessage) and is_ours and not self.intercept(message, payload):
            self._inbox.put((message, payload))


class _NotOurRun(FatalError):
    """An error that ends this worker without making the learner stop."""
