"""Implements the learner's side of the protocol: it tracks workers and announces the run."""

import collections
import copy
import dataclasses
import logging
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any, Self

from distrl.cluster import messaging, protocol
from distrl.cluster.protocol import (
    End,
    EvalResult,
    Heartbeat,
    RunAnnouncement,
    VersionMismatch,
    WorkerExit,
)
from distrl.errors import FatalError
from distrl.replay.connection import Connection
from distrl.system import threads
from distrl.system.clock import AwakeClock

logger = logging.getLogger(__name__)

LOST_AFTER_SECS = 8.0
_TICK_SECS = 0.2


@dataclasses.dataclass(eq=False)
class Worker:
    """The learner's record of one worker. Its times are readings of `WorkerRegistry.clock`."""

    heartbeat: Heartbeat  # The latest heartbeat received.
    recipient: str
    mailbox: str
    joined_at: float
    heard_at: float
    present: bool = True  # False once the worker has left or been lost.

    @property
    def name(self) -> str:
        """The worker's name, which stays the same when `distrl train` restarts it."""
        return self.heartbeat.name

    def has_ignored(self, sent_at: float, patience_secs: float) -> bool:
        """Returns whether a message sent at `sent_at`, or the reply to it, appears to be lost.

        The evidence is a heartbeat that shows more than `patience_secs` of idleness after the send.
        """
        return min(self.heartbeat.idle_secs, self.heard_at - sent_at) > patience_secs


class WorkerRegistry:
    """Admits workers, drops silent ones, and publishes the announcement several times a second.

    Use it as a context manager. On success or a `FatalError`, the exit announces that the run is
    over. After any other error the workers stay, because the run may resume.

    The condition `changed` guards the registry and all state derived from it. It is notified on
    every report from a worker and on every tick.
    """

    def __init__(self, connection: Connection, announcement: RunAnnouncement) -> None:
        self._connection = connection
        self._announcement = copy.replace(announcement, incarnation=uuid.uuid4().hex[:12])
        self.changed = threading.Condition()
        self.clock = AwakeClock()
        # Other components set these hooks, which are all called with `changed` held.
        self.on_tick: Callable[[], None] = lambda: None
        self.on_eval_result: Callable[[EvalResult], None] = lambda result: None
        self.status: Callable[[], dict[str, Any]] = dict
        self._workers: dict[str, Worker] = {}  # By name.
        self._departed: set[str] = set()  # The ids of workers that exited or were restarted.
        self._refusals: set[str] = set()
        # The longest unused mailbox is assigned first, so that a lost worker that wakes up does not
        # consume another worker's messages.
        self._free_mailboxes = collections.deque(protocol.MAILBOXES)
        self._others: list[RunAnnouncement] = []
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        # Reading the announcement back also shows the connection that the server is alive.
        messaging.listen(
            self._connection, protocol.ANNOUNCEMENT_TABLE, self._on_announcement, lambda: 0.2
        )
        self._connection.connected.wait()
        self._require_no_other_run()
        messaging.listen(self._connection, protocol.REPORTS_TABLE, self._on_report)
        threads.repeat(self._tick, _TICK_SECS, self._closed)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None or isinstance(error, FatalError):
            self.announce_end(str(error) if error else None)
        self._closed.set()

    def workers(self, role: str) -> list[Worker]:
        """Returns the present workers of `role`, "actor" or "evaluator", in order of joining."""
        return [worker for worker in self._workers.values() if worker.heartbeat.role == role]

    def _require_no_other_run(self) -> None:
        if self._connection.table_sizes().get(protocol.ANNOUNCEMENT_TABLE):
            time.sleep(1.0)  # A live learner's beat rises in this time, and a dead one's does not.
            if len({announcement.beat for announcement in self._others}) > 1:
                raise FatalError(
                    f"The replay server at {self._connection.address} is in use by the run in "
                    f"{self._others[-1].root_dir}."
                )

    def _on_announcement(self, announcement: RunAnnouncement | VersionMismatch, _: bytes) -> None:
        starting = self._announcement.beat == 0
        if starting and isinstance(announcement, RunAnnouncement) and not announcement.ended:
            self._others.append(announcement)

    def _tick(self) -> None:
        with self.changed:
            now = self.clock()
            for worker in list(self._workers.values()):
                if not self._connection.connected.is_set():
                    worker.heard_at = (
                        now  # The server is unreachable, so the worker is not at fault.
                    )
                elif now - worker.heard_at > LOST_AFTER_SECS:
                    logger.warning("Lost %s: silent for %g s.", worker.name, LOST_AFTER_SECS)
                    self._remove(worker)
            self.on_tick()
            self._publish(status=self.status())
            self.changed.notify_all()

    def _on_report(
        self, report: Heartbeat | WorkerExit | EvalResult | VersionMismatch, _: bytes
    ) -> None:
        with self.changed:
            if isinstance(report, Heartbeat):
                self._on_heartbeat(report)
            elif isinstance(report, WorkerExit):
                self._on_worker_exit(report)
            elif isinstance(report, EvalResult):
                self.on_eval_result(report)
            else:
                self._refuse(str(report))
            self.changed.notify_all()

    def _on_heartbeat(self, heartbeat: Heartbeat) -> None:
        if heartbeat.run_id != self._announcement.run_id:
            self._refuse(f"{heartbeat.name} belongs to another run, {heartbeat.run_id}.")
            return
        is_outdated = heartbeat.incarnation != self._announcement.incarnation
        if is_outdated or heartbeat.worker_id in self._departed:
            return
        worker = self._workers.get(heartbeat.name)
        if worker and worker.heartbeat.worker_id == heartbeat.worker_id:
            worker.heartbeat, worker.heard_at = heartbeat, self.clock()
            return
        if worker:  # A known name with a new id means that the worker was restarted.
            self._departed.add(worker.heartbeat.worker_id)
            self._remove(worker)
        self._admit(heartbeat)

    def _admit(self, heartbeat: Heartbeat) -> None:
        free = self._free_mailboxes
        if not free:
            self._refuse(
                f"{heartbeat.name} must wait: all {len(protocol.MAILBOXES)} places are taken."
            )
            return
        mailbox = heartbeat.mailbox if heartbeat.mailbox and heartbeat.mailbox in free else free[0]
        free.remove(mailbox)
        recipient = protocol.recipient(self._announcement.incarnation, heartbeat.worker_id)
        now = self.clock()
        self._workers[heartbeat.name] = Worker(heartbeat, recipient, mailbox, now, now)
        logger.debug("%s joined, on %s.", heartbeat.name, heartbeat.platform)
        self._publish()
        self.on_tick()

    def _on_worker_exit(self, report: WorkerExit) -> None:
        self._departed.add(report.worker_id)
        worker = self._workers.get(report.name)
        if worker and worker.heartbeat.worker_id == report.worker_id:
            self._remove(worker)
            if report.fatal and not self._announcement.ended:
                raise FatalError(report.error)
        level = logging.INFO if report.error and not self._announcement.ended else logging.DEBUG
        logger.log(level, "%s left%s", report.name, f": {report.error}" if report.error else ".")

    def _remove(self, worker: Worker) -> None:
        worker.present = False
        del self._workers[worker.name]
        self._free_mailboxes.append(worker.mailbox)

    def _refuse(self, reason: str) -> None:
        """Logs why a worker was not admitted, once for each distinct reason."""
        if reason not in self._refusals:
            self._refusals.add(reason)
            logger.warning("Refused: %s", reason)

    def _publish(self, **changes: Any) -> None:
        mailboxes = {each.heartbeat.worker_id: each.mailbox for each in self._workers.values()}
        self._announcement = copy.replace(
            self._announcement, beat=self._announcement.beat + 1, mailboxes=mailboxes, **changes
        )
        messaging.send(self._connection, protocol.ANNOUNCEMENT_TABLE, self._announcement)

    def announce_end(self, error: str | None) -> None:
        """Announces that the run has finished, or failed with `error`, and lets workers leave.

        Waits for them for up to `LOST_AFTER_SECS`, or for one second after a failure.
        """
        with self.changed:
            self._publish(ended=True, error=error)
            if error is None:
                for worker in self._workers.values():
                    messaging.send(self._connection, worker.mailbox, End(worker.recipient))
            self.changed.wait_for(
                lambda: not self._workers, timeout=1 if error else LOST_AFTER_SECS
            )
        self._connection.flush(timeout_secs=0.5)
