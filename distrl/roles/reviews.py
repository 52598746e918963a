"""Gets exports and evaluations done without making training, or each other, wait for them."""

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
_STOPPING_SECS = 2.5

type Reviewer = Callable[[Review, bytes], Verdict]


class _Request(NamedTuple):
    review: Review
    weights: bytes
    made_at: float


class Reviews:
    """Hands requests to an evaluator, or to a stand-in when there is none."""

    def __init__(
        self,
        connection: Connection,
        roster: Roster,
        make_stand_in: Callable[[], Reviewer],
        on_evaluation: Callable[[Review, Verdict], None],
    ) -> None:
        self._roster, self._warned = roster, False
        cached, lock = functools.cache(make_stand_in), threading.Lock()

        def stand_in(review: Review, weights: bytes) -> Verdict:
            with lock:
                reviewer = cached()
            return reviewer(review, weights)

        self._exports = _Lane(connection, roster, stand_in, lambda *_: None)
        self._evaluations = _Lane(connection, roster, stand_in, on_evaluation)
        roster.on_verdict = self._on_verdict

    def export(self, progress: Progress, *, final: bool) -> None:
        """Takes the place of any export that is still waiting."""
        self._exports.add(self._request(progress, 0, final), is_obsolete=lambda _: True)

    def evaluate(self, progress: Progress, episodes: int, *, final: bool) -> None:
        """Takes the place of evaluations that have fallen far behind, apart from the first."""
        request = self._request(progress, episodes, final)

        def is_obsolete(each: _Request) -> bool:
            if not each.review.iteration or request.made_at - each.made_at <= _BACKLOG_SECS:
                return False
            logger.log(
                logging.DEBUG if self._warned else logging.WARNING,
                "Evaluation is over %g s behind training, so the one at %d env steps is skipped. "
                "Raise --eval_interval or lower --eval_episodes.",
                _BACKLOG_SECS,
                each.review.env_steps,
            )
            self._warned = True
            return True

        self._evaluations.add(request, is_obsolete)

    def export_before_stopping(self, progress: Progress) -> None:
        self.export(progress, final=False)
        if not self._exports.wait(_STOPPING_SECS):
            logger.warning("There was no time to export the last policy. Resuming exports it.")

    def finish(self) -> None:
        """Waits for every request. The evaluator's watchdogs bound how long each can take."""
        for lane, work in ((self._exports, "export"), (self._evaluations, "evaluations")):
            if not lane.wait(_ABSENCE_SECS + 5):
                logger.warning("Waiting for the last %s.", work)
                lane.wait(None)

    def _request(self, progress: Progress, episodes: int, final: bool) -> _Request:
        counts = (progress.iteration, progress.env_steps, progress.train_steps)
        longest = int(progress.recent_episodes[:, 1].max(initial=0))
        review = Review("", *counts, episodes=episodes, final=final, longest_episode=longest)
        return _Request(review, protocol.pack(progress.policy), self._roster.clock())

    def _on_verdict(self, verdict: Verdict) -> None:
        if verdict.sender in (each.recipient for each in self._roster.workers("evaluator")):
            (self._evaluations if verdict.returns else self._exports).verdict = verdict


class _Lane:
    """A queue of requests, and a thread that sees them through one at a time."""

    def __init__(
        self,
        connection: Connection,
        roster: Roster,
        stand_in: Reviewer,
        on_done: Callable[[Review, Verdict], None],
    ) -> None:
        self._connection, self._roster = connection, roster
        self._stand_in, self._on_done = stand_in, on_done
        self._waiting: collections.deque[_Request] = collections.deque()
        self._lock, self._busy = threading.Condition(), False
        self.verdict: Verdict | None = None
        self._last_staffed = roster.clock()
        threads.start(self._work)

    def add(self, request: _Request, is_obsolete: Callable[[_Request], bool]) -> None:
        with self._lock:
            kept = [each for each in self._waiting if not is_obsolete(each)]
            self._waiting = collections.deque([*kept, request])
            self._lock.notify_all()

    def wait(self, timeout_secs: float | None) -> bool:
        """Whether all requests were done in time."""
        with self._lock:
            return self._lock.wait_for(lambda: not (self._waiting or self._busy), timeout_secs)

    def _work(self) -> None:
        while True:
            with self._lock:
                self._busy = False
                self._lock.notify_all()
                self._lock.wait_for(lambda: self._waiting)
                review, weights, _ = self._waiting.popleft()
                self._busy = True
            verdict = self._ask_evaluator(review, weights) or self._stand_in(review, weights)
            self._on_done(review, verdict)

    def _ask_evaluator(self, review: Review, weights: bytes) -> Verdict | None:
        """None if there has been no evaluator for a while."""
        roster, asked, sent_at, patience_secs = self._roster, None, 0.0, _PATIENCE_SECS
        with roster.changed:
            self.verdict = None
            while not (self.verdict and self.verdict.iteration == review.iteration):
                if evaluator := next(iter(roster.workers("evaluator")), None):
                    self._last_staffed = now = roster.clock()
                    if review.episodes:
                        is_lost = evaluator.has_ignored(sent_at, patience_secs)
                    elif is_lost := asked is not None and now - sent_at > patience_secs:
                        patience_secs *= 2  # Heartbeats do not say whether it is busy exporting.
                    if evaluator is not asked or is_lost:
                        asked, sent_at = evaluator, now
                        mail = copy.replace(review, recipient=evaluator.recipient)
                        self._connection.send(evaluator.mailbox, mail, weights)
                elif roster.clock() - self._last_staffed > _ABSENCE_SECS:
                    return None
                roster.changed.wait()
            return self.verdict
