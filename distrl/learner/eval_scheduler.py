"""Gets exports and evaluations done without making training, or each other, wait for them."""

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

_BACKLOG_SECS = 30.0
_ABSENCE_SECS = 10.0  # How long to wait for an evaluator before doing its work here.
_PATIENCE_SECS = 3.0
_STOPPING_SECS = 2.5

type RequestHandler = Callable[[EvalRequest, bytes], EvalResult]


class _Request(NamedTuple):
    eval_request: EvalRequest
    weights: bytes
    made_at: float


class EvalScheduler:
    """Hands requests to an evaluator, or to a stand-in when there is none."""

    def __init__(
        self,
        connection: Connection,
        registry: WorkerRegistry,
        make_stand_in: Callable[[], RequestHandler],
        on_evaluation: Callable[[EvalRequest, EvalResult], None],
    ) -> None:
        self._registry, self._warned = registry, False
        cached, lock = functools.cache(make_stand_in), threading.Lock()

        def stand_in(eval_request: EvalRequest, weights: bytes) -> EvalResult:
            with lock:
                reviewer = cached()
            return reviewer(eval_request, weights)

        self._exports = _Lane(connection, registry, stand_in, lambda *_: None)
        self._evaluations = _Lane(connection, registry, stand_in, on_evaluation)
        registry.on_eval_result = self._on_eval_result

    def export(self, train_state: TrainState, *, final: bool) -> None:
        """Takes the place of any export that is still waiting."""
        self._exports.add(self._request(train_state, 0, final), is_obsolete=lambda _: True)

    def evaluate(self, train_state: TrainState, episodes: int, *, final: bool) -> None:
        """Takes the place of evaluations that have fallen far behind, apart from the first."""
        request = self._request(train_state, episodes, final)

        def is_obsolete(each: _Request) -> bool:
            if not each.eval_request.iteration or request.made_at - each.made_at <= _BACKLOG_SECS:
                return False
            logger.log(
                logging.DEBUG if self._warned else logging.WARNING,
                "Evaluation is over %g s behind training, so the one at %d steps is skipped. "
                "Raise --eval_interval or lower --eval_episodes.",
                _BACKLOG_SECS,
                each.eval_request.clock,
            )
            self._warned = True
            return True

        self._evaluations.add(request, is_obsolete)

    def export_before_stopping(self, train_state: TrainState) -> None:
        self.export(train_state, final=False)
        if not self._exports.wait(_STOPPING_SECS):
            logger.warning("There was no time to export the last policy. Resuming exports it.")

    def finish(self) -> None:
        """Waits for every request. The evaluator's watchdogs bound how long each can take."""
        for lane, work in ((self._exports, "export"), (self._evaluations, "evaluations")):
            if not lane.wait(_ABSENCE_SECS + 5):
                logger.warning("Waiting for the last %s.", work)
                lane.wait(None)

    def _request(self, train_state: TrainState, episodes: int, final: bool) -> _Request:
        counts = (
            train_state.iteration,
            train_state.env_steps,
            train_state.train_steps,
            train_state.clock,
        )
        longest = int(train_state.recent_episodes[:, 1].max(initial=0))
        eval_request = EvalRequest(
            "", *counts, episodes=episodes, final=final, longest_episode=longest
        )
        return _Request(eval_request, packing.pack(train_state.policy), self._registry.clock())

    def _on_eval_result(self, eval_result: EvalResult) -> None:
        if eval_result.sender in (each.recipient for each in self._registry.workers("evaluator")):
            (self._evaluations if eval_result.returns else self._exports).eval_result = eval_result


class _Lane:
    """A queue of requests, and a thread that sees them through one at a time."""

    def __init__(
        self,
        connection: Connection,
        registry: WorkerRegistry,
        stand_in: RequestHandler,
        on_done: Callable[[EvalRequest, EvalResult], None],
    ) -> None:
        self._connection, self._registry = connection, registry
        self._stand_in, self._on_done = stand_in, on_done
        self._waiting: collections.deque[_Request] = collections.deque()
        self._lock, self._busy = threading.Condition(), False
        self.eval_result: EvalResult | None = None
        self._last_staffed = registry.clock()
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
                eval_request, weights, _ = self._waiting.popleft()
                self._busy = True
            eval_result = self._ask_evaluator(eval_request, weights) or self._stand_in(
                eval_request, weights
            )
            self._on_done(eval_request, eval_result)

    def _ask_evaluator(self, eval_request: EvalRequest, weights: bytes) -> EvalResult | None:
        """None if there has been no evaluator for a while."""
        registry, asked, sent_at, patience_secs = self._registry, None, 0.0, _PATIENCE_SECS
        with registry.changed:
            self.eval_result = None
            while not (self.eval_result and self.eval_result.iteration == eval_request.iteration):
                if evaluator := next(iter(registry.workers("evaluator")), None):
                    self._last_staffed = now = registry.clock()
                    if eval_request.episodes:
                        is_lost = evaluator.has_ignored(sent_at, patience_secs)
                    elif is_lost := asked is not None and now - sent_at > patience_secs:
                        patience_secs *= 2  # Heartbeats do not say whether it is busy exporting.
                    if evaluator is not asked or is_lost:
                        asked, sent_at = evaluator, now
                        message = copy.replace(eval_request, recipient=evaluator.recipient)
                        messaging.send(self._connection, evaluator.mailbox, message, weights)
                elif registry.clock() - self._last_staffed > _ABSENCE_SECS:
                    return None
                registry.changed.wait()
            return self.eval_result
