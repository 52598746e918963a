"""Schedules exports and evaluations, so that they block neither training nor each other."""

import collections
import copy
import functools
import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

from distrl.cluster import messaging
from distrl.cluster.protocol import EvalRequest, EvalResult
from distrl.cluster.worker_registry import WorkerRegistry
from distrl.core import packing
from distrl.core.train_state import TrainState
from distrl.replay.connection import Connection
from distrl.system import threads

logger = logging.getLogger(__name__)

_BACKLOG_SECS = 30.0  # A new evaluation displaces any that have been queued for longer.
_ABSENCE_SECS = 10.0  # How long to wait for an evaluator before the learner does the work.
_PATIENCE_SECS = 3.0  # How long to wait before resending a request that seems lost.
_STOPPING_SECS = 2.5  # How long an interrupted run waits for its last export.

type RequestHandler = Callable[[EvalRequest, bytes], EvalResult]


class _Queued(NamedTuple):
    request: EvalRequest
    weights: bytes
    made_at: float


class EvalScheduler:
    """Sends export and evaluation requests to an evaluator, from two background threads.

    If no evaluator is connected for `_ABSENCE_SECS`, a handler from `make_stand_in` does the work
    in the learner's process. `on_evaluation` is called in the background with each evaluation's
    request and result.
    """

    def __init__(
        self,
        connection: Connection,
        registry: WorkerRegistry,
        make_stand_in: Callable[[], RequestHandler],
        on_evaluation: Callable[[EvalRequest, EvalResult], None],
    ) -> None:
        self._registry, self._warned = registry, False
        cached, lock = functools.cache(make_stand_in), threading.Lock()

        def stand_in(request: EvalRequest, weights: bytes) -> EvalResult:
            with lock:
                handler = cached()
            return handler(request, weights)

        self._exports = _RequestQueue(connection, registry, stand_in, lambda *_: None)
        self._evaluations = _RequestQueue(connection, registry, stand_in, on_evaluation)
        registry.on_eval_result = self._on_eval_result

    def export(self, train_state: TrainState, *, final: bool) -> None:
        """Queues an export of the state's policy, replacing any export that is still queued.

        `final` is True if this is the run's last policy.
        """
        self._exports.add(self._snapshot(train_state, 0, final), is_obsolete=lambda _: True)

    def evaluate(self, train_state: TrainState, episodes: int, *, final: bool) -> None:
        """Queues an evaluation of the state's policy over `episodes` episodes.

        Evaluations queued for over `_BACKLOG_SECS` are dropped, except that of the untrained
        policy. `final` is True if this is the run's last policy.
        """
        queued = self._snapshot(train_state, episodes, final)

        def is_obsolete(each: _Queued) -> bool:
            if not each.request.iteration or queued.made_at - each.made_at <= _BACKLOG_SECS:
                return False
            logger.log(
                logging.DEBUG if self._warned else logging.WARNING,
                "Evaluation is over %g s behind training, so the one at %d steps is skipped. "
                "Raise --eval_interval or lower --eval_episodes.",
                _BACKLOG_SECS,
                each.request.clock,
            )
            self._warned = True
            return True

        self._evaluations.add(queued, is_obsolete)

    def export_before_stopping(self, train_state: TrainState) -> None:
        """Exports the policy of an interrupted run, and waits at most `_STOPPING_SECS` for that."""
        self.export(train_state, final=False)
        if not self._exports.wait(_STOPPING_SECS):
            logger.warning("There was no time to export the last policy. Resuming exports it.")

    def finish(self) -> None:
        """Blocks until every queued export and evaluation is done.

        There is no timeout here, because the evaluator's watchdogs detect work that hangs.
        """
        for lane, work in ((self._exports, "export"), (self._evaluations, "evaluations")):
            if not lane.wait(_ABSENCE_SECS + 5):
                logger.warning("Waiting for the last %s.", work)
                lane.wait(None)

    def _snapshot(self, state: TrainState, episodes: int, final: bool) -> _Queued:
        counts = (state.iteration, state.env_steps, state.train_steps, state.clock)
        longest = int(state.recent_episodes[:, 1].max(initial=0))
        request = EvalRequest("", *counts, episodes=episodes, final=final, longest_episode=longest)
        return _Queued(request, packing.pack(state.policy), self._registry.clock())

    def _on_eval_result(self, result: EvalResult) -> None:
        if result.sender in (each.recipient for each in self._registry.workers("evaluator")):
            (self._evaluations if result.returns else self._exports).result = result


class _RequestQueue:
    """A queue of requests, with a thread that completes them one at a time."""

    def __init__(
        self,
        connection: Connection,
        registry: WorkerRegistry,
        stand_in: RequestHandler,
        on_done: Callable[[EvalRequest, EvalResult], None],
    ) -> None:
        self._connection, self._registry = connection, registry
        self._stand_in, self._on_done = stand_in, on_done
        self._waiting: collections.deque[_Queued] = collections.deque()
        self._lock, self._busy = threading.Condition(), False
        self.result: EvalResult | None = None
        self._evaluator_seen_at = registry.clock()
        threads.start(self._work)

    def add(self, queued: _Queued, is_obsolete: Callable[[_Queued], bool]) -> None:
        with self._lock:
            kept = [each for each in self._waiting if not is_obsolete(each)]
            self._waiting = collections.deque([*kept, queued])
            self._lock.notify_all()

    def wait(self, timeout_secs: float | None) -> bool:
        """Waits until every request is done. Returns False on a timeout."""
        with self._lock:
            return self._lock.wait_for(lambda: not (self._waiting or self._busy), timeout_secs)

    def _work(self) -> None:
        while True:
            with self._lock:
                self._busy = False
                self._lock.notify_all()
                self._lock.wait_for(lambda: self._waiting)
                request, weights, _ = self._waiting.popleft()
                self._busy = True
            result = self._ask_evaluator(request, weights) or self._stand_in(request, weights)
            self._on_done(request, result)

    def _ask_evaluator(self, request: EvalRequest, weights: bytes) -> EvalResult | None:
        """Sends `request` and the packed policy `weights` to an evaluator until it answers.

        Returns the answer, or None if no evaluator is connected for `_ABSENCE_SECS`.
        """
        registry, asked, sent_at, patience_secs = self._registry, None, 0.0, _PATIENCE_SECS
        with registry.changed:
            self.result = None
            while not (self.result and self.result.iteration == request.iteration):
                if evaluator := next(iter(registry.workers("evaluator")), None):
                    self._evaluator_seen_at = now = registry.clock()
                    if request.episodes:
                        is_lost = evaluator.has_ignored(sent_at, patience_secs)
                    elif is_lost := asked is not None and now - sent_at > patience_secs:
                        patience_secs *= 2  # Back off, as heartbeats do not show a running export.
                    if evaluator is not asked or is_lost:
                        asked, sent_at = evaluator, now
                        message = copy.replace(request, recipient=evaluator.recipient)
                        messaging.send(self._connection, evaluator.mailbox, message, weights)
                elif registry.clock() - self._evaluator_seen_at > _ABSENCE_SECS:
                    return None
                registry.changed.wait()
            return self.result
