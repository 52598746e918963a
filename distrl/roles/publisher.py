"""Writes a run's SavedModels, from any thread, and never over another run's."""

import functools
import logging
import math
import threading
from typing import NamedTuple

from distrl.core.algorithm import Algorithm
from distrl.core.environment import Arrays
from distrl.core.protocol import Review
from distrl.core.spaces import Spaces
from distrl.policies import export, saved
from distrl.roles.watchdog import Watchdog
from distrl.storage import results
from distrl.storage.files import Folder
from distrl.storage.presence import Presence
from distrl.storage.records import EXPORTS, POLICIES

logger = logging.getLogger(__name__)

EXPORT_SECS = 300.0


class _Policy(NamedTuple):
    review: Review
    weights: Arrays
    score: float = math.nan


class Publisher:
    """It never replaces a better or later policy, as an evaluator that was frozen might."""

    def __init__(
        self, algorithm: Algorithm, spaces: Spaces, folder: Folder, run_id: str | None
    ) -> None:
        self._folder, self._presence = folder, Presence(folder, run_id)
        self._exploration = algorithm.exploration(algorithm.config.final_env_steps, shard=0)
        make = functools.partial(export.Exporter, algorithm.policy, spaces)
        self._exporter = functools.cache(make)
        self._lock, self._watchdog = threading.Lock(), Watchdog("Exporting", EXPORT_SECS)
        self._best: _Policy | None = None  # To write again if its folder is taken away.

    def latest(self, review: Review, weights: Arrays) -> None:
        with self._lock:
            for kind in ("greedy", "collect"):
                self._write(kind, _Policy(review, weights))
            if self._best and not results.is_exported(self._folder, EXPORTS["best"]):
                self._write("best", self._best)

    def scored(self, review: Review, weights: Arrays, score: float) -> None:
        with self._lock:
            if not self._best or self._best.score <= score:
                self._best = _Policy(review, weights, score)
            elif results.is_exported(self._folder, EXPORTS["best"]):
                return
            self._write("best", self._best)

    def _write(self, kind: str, policy: _Policy) -> None:
        name, folder, (review, weights, score) = EXPORTS[kind], self._folder, policy
        self._presence.require_in_place()
        with self._watchdog.watching(f"Exporting {name}", EXPORT_SECS), folder.locked(POLICIES):
            field, ours = (
                ("eval_return", score) if kind == "best" else ("env_steps", review.env_steps)
            )
            theirs = saved.read_variables(saved.read_files(folder, name)).get(field)
            # The budget may have been lowered since a later policy was exported.
            if theirs is None or theirs <= ours or (review.final and kind != "best"):
                exporter = self._exporter(self._exploration if kind == "collect" else None)
                exporter.export(folder, name, review.train_steps, review.env_steps, score, weights)
                logger.debug("Exported %s at %d env steps.", name, review.env_steps)
