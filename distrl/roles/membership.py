"""A worker's side of the protocol: finding the run, staying in it, and receiving mail."""

import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Self

from distrl.core import protocol, threads
from distrl.core.errors import DistrlError, FatalError, Interrupted
from distrl.core.protocol import Bulletin, End, Foreign, Goodbye, Heartbeat, Mail
from distrl.core.spaces import Spaces
from distrl.replay.connection import Connection
from distrl.roles.bulletin_watch import BulletinWatch

logger = logging.getLogger(__name__)

_HEARTBEAT_SECS = 0.5
_CLOSING_SECS = 1.0


class Membership:
    """A context manager, which tells the learner when and why this worker leaves."""

    def __init__(
        self, connection: Connection, role: str, name: str, platform: str, timeout_secs: float
    ) -> None:
        self.connection, self._role, self._name, self._platform = connection, role, name, platform
        self._id = uuid.uuid4().hex[:12]
        self._watch = BulletinWatch(connection, timeout_secs)
        self._inbox: queue.SimpleQueue[tuple[Mail, bytes]] = queue.SimpleQueue()
        self._mailbox: str | None = None
        self._idle_since: float | None = time.monotonic()
        self._in_run = False
        self._left, self._closed = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._left.set()
        self._watch.close()
        if isinstance(error, Interrupted) and self._in_run:
            # Environments must be closed by their own thread, if it is free soon enough.
            self._inbox.put((End(""), b""))
            self._closed.wait(_CLOSING_SECS)
        reason = None
        if error and not isinstance(error, Interrupted):
            reason = str(error) if isinstance(error, DistrlError) else repr(error)
        fatal = isinstance(error, FatalError) and not isinstance(error, _NotOurRun)
        self.connection.send(protocol.REPORTS_TABLE, Goodbye(self._id, self._name, reason, fatal))
        self.connection.flush(timeout_secs=0.5)

    @property
    def bulletin(self) -> Bulletin:
        return self._watch.read()

    def join(
        self, run: Bulletin, spaces: Spaces, close: Callable[[], None]
    ) -> Iterator[tuple[Mail, bytes]]:
        """Yields mail and its payload, through any restart of the learner, then calls `close`."""
        if str(spaces) != run.spaces:
            raise _NotOurRun(
                f"{self._name} is refused: its {run.config['env_name']} has {spaces}, and the "
                f"learner's has {run.spaces}."
            )
        self._in_run = True
        threads.start(lambda: self._keep_in_touch(run.run_id))
        while True:
            self._idle_since = time.monotonic()
            mail, payload = self._inbox.get()
            self._idle_since = None
            if isinstance(mail, End) or self._left.is_set():
                break
            yield mail, payload
        close()
        self._closed.set()
        if not self._left.is_set():
            logger.info("The run has ended.")

    def _keep_in_touch(self, run_id: str) -> None:
        next_heartbeat, incarnation = 0.0, None
        while not self._left.is_set():
            bulletin = self.bulletin
            self._follow(bulletin, run_id)
            if time.monotonic() >= next_heartbeat or bulletin.incarnation != incarnation:
                self._send_heartbeat(run_id)
                next_heartbeat = time.monotonic() + _HEARTBEAT_SECS
                incarnation = bulletin.incarnation
            self._watch.wait_for_another(bulletin, timeout_secs=0.25)

    def _send_heartbeat(self, run_id: str) -> None:
        idle_since = self._idle_since
        idle_secs = 0.0 if idle_since is None else time.monotonic() - idle_since
        heartbeat = Heartbeat(
            run_id, self._id, self._name, self._role, self._platform, self._mailbox, idle_secs
        )
        self.connection.send(protocol.REPORTS_TABLE, heartbeat)

    def _follow(self, bulletin: Bulletin, run_id: str) -> None:
        if bulletin.run_id != run_id:
            raise _NotOurRun(
                f"{self._name} is refused: it belongs to run {run_id}, and the learner at "
                f"{self.connection.address} now has run {bulletin.run_id}."
            )
        if bulletin.error:
            raise _NotOurRun(f"The run has failed: {bulletin.error}")
        if bulletin.ended:
            self._inbox.put((End(""), b""))
        mailbox = bulletin.mailboxes.get(self._id)
        self._watch.hurried = mailbox is None
        if mailbox and mailbox != self._mailbox:
            if self._mailbox:
                self.connection.unsubscribe(self._mailbox)
            else:
                logger.info("%s has joined run %s.", self._name, run_id)
            self._mailbox = mailbox
            self.connection.listen(mailbox, self._on_mail)

    def _on_mail(self, mail: Mail | Foreign, payload: bytes) -> None:
        if isinstance(mail, Mail) and mail.recipient.endswith(self._id):
            self._inbox.put((mail, payload))


class _NotOurRun(FatalError):
    """Ends this worker, and is no reason for the learner to stop."""
