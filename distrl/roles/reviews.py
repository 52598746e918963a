"""Gets exports and evaluations done without making training wait for them."""

import collections
import copy
import functools
import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

from distrl.core import protocol, threads
from distrl.core.progress import Progress
from distrl.core.protocol import Review, Verdict
from distrl.replay.connection import Connection
from distrl.roles.roster import Roster

logger = logging.getLogger(__name__)

_BACKLOG_SECS = 30.0
_ABSENCE_SECS = 10.0  # How long to wait for an evaluator before doing its work here.
_PATIENCE_SECS = 3.0
_STOPPING_SECS = 1.5

type Reviewer = Callable[[Review, bytes], Verdict]


class _Request(NamedTuple):
    review: Review
    weights: bytes
    made_at: float


class Reviews:
    """Hands requests to an evaluator one at a time, or to a stand-in when there is none."""

    def __init__(
        self,
        connection: Connection,
        roster: Roster,
        make_stand_in: Callable[[], Reviewer],
        on_evaluation: Callable[[Review, Verdict], None],
    ) -> None:
        self._connection, self._roster, self._on_evaluation = connection, roster, on_evaluation
        self._stand_in = functools.cache(make_stand_in)
        self._waiting: collections.deque[_Request] = collections.deque()
        self._lock = threading.Condition()
        self._busy = self._warned = False
        self._verdict: Verdict | None = None
        self._last_staffed = roster.clock()
        roster.on_verdict = self._on_verdict
        threads.start(self._work)

    def request(self, progress: Progress, *, export: bool, episodes: int, final: bool) -> None:
        """Replaces waiting exports, and evaluations that have fallen far behind."""
        now = self._roster.clock()
        with self._lock:
            kept = []
            for each in self._waiting:
                stale = episodes and each.review.iteration and now - each.made_at > _BACKLOG_SECS
                if each.review.episodes and not stale:
                    kept.append(each)
                    continue
                export |= each.review.export
                if each.review.episodes:
                    self._report_skipped(each.review)
            counts = (progress.iteration, progress.env_steps, progress.train_steps)
            review = Review("", *counts, export=export, episodes=episodes, final=final)
            kept.append(_Request(review, protocol.pack(progress.policy), now))
            self._waiting = collections.deque(kept)
            self._lock.notify_all()

    def export_before_stopping(self, progress: Progress) -> None:
        """Waits only briefly: an evaluation that is under way may keep it from being done."""
        with self._lock:
            self._waiting.clear()
            self.request(progress, export=True, episodes=0, final=False)
            if not self._lock.wait_for(self._done, timeout=_STOPPING_SECS):
                logger.warning("There was no time to export the last policy. Resuming exports it.")

    def finish(self) -> None:
        """Waits for every request. The evaluator's watchdog bounds how long each can take."""
        with self._lock:
            if not self._lock.wait_for(self._done, timeout=_ABSENCE_SECS + 5):
                logger.warning("Waiting for the last exports and evaluations.")
                self._lock.wait_for(self._done)

    def _done(self) -> bool:
        return not self._waiting and not self._busy

    def _report_skipped(self, review: Review) -> None:
        logger.log(
            logging.DEBUG if self._warned else logging.WARNING,
            "Evaluation is over %g s behind training, so the one at %d env steps is skipped. "
            "Raise --eval_interval or lower --eval_episodes.",
            _BACKLOG_SECS,
            review.env_steps,
        )
        self._warned = True

    def _work(self) -> None:
        while True:
            with self._lock:
                self._busy = False
                self._lock.notify_all()
                self._lock.wait_for(lambda: self._waiting)
                review, weights, _ = self._waiting.popleft()
                self._busy = True
            verdict = self._ask_evaluator(review, weights) or self._stand_in()(review, weights)
            if review.episodes:
                self._on_evaluation(review, verdict)

    def _ask_evaluator(self, review: Review, weights: bytes) -> Verdict | None:
        """None if there has been no evaluator for a while."""
        roster, asked, sent_at = self._roster, None, 0.0
        with roster.changed:
            self._verdict = None
            while not (self._verdict and self._verdict.iteration == review.iteration):
                evaluator = next(iter(roster.workers("evaluator")), None)
                if evaluator:
                    self._last_staffed = roster.clock()
                    if evaluator is not asked or evaluator.has_ignored(sent_at, _PATIENCE_SECS):
                        asked, sent_at = evaluator, roster.clock()
                        mail = copy.replace(review, recipient=evaluator.recipient)
                        self._connection.send(evaluator.mailbox, mail, weights)
                elif roster.clock() - self._last_staffed > _ABSENCE_SECS:
                    return None
                roster.changed.wait()
            return self._verdict

    def _on_verdict(self, verdict: Verdict) -> None:
        if verdict.sender in (each.recipient for each in self._roster.workers("evaluator")):
            self._verdict = verdict
