"""Exports a run's policies as SavedModels, from any thread, and never over another run's."""

import functools
import logging
import math
import threading
from typing import NamedTuple

from distrl.cluster.protocol import EvalRequest
from distrl.core.algorithm import Algorithm
from distrl.core.environment import Arrays
from distrl.core.spaces import Spaces
from distrl.export import saved
from distrl.export.exporter import Exporter
from distrl.storage import results
from distrl.storage.files import Folder
from distrl.storage.presence import Presence
from distrl.storage.records import EXPORTS, POLICIES
from distrl.system.watchdog import Watchdog

logger = logging.getLogger(__name__)

EXPORT_SECS = 300.0
_CLOCK_FIELDS = {"env_steps": "env_steps", "train_steps": "train_step"}  # Names in exports.


class _Policy(NamedTuple):
    request: EvalRequest
    weights: Arrays
    score: float = math.nan


class Publisher:
    """Keeps the latest and the best policy exported in the run folder.

    It checks the existing export first, so that an evaluator that wakes from a long pause does not
    replace a better or later policy.
    """

    def __init__(
        self, algorithm: Algorithm, spaces: Spaces, folder: Folder, run_id: str | None
    ) -> None:
        self._folder, self._presence = folder, Presence(folder, run_id)
        self._exploration = algorithm.exploration(algorithm.config.final_env_steps, shard=0)
        self._clock_field = _CLOCK_FIELDS[algorithm.config.data.clock]
        make = functools.partial(Exporter, algorithm.policy, spaces)
        self._exporter = functools.cache(make)
        self._lock, self._watchdog = threading.Lock(), Watchdog("Exporting", EXPORT_SECS)
        self._best: _Policy | None = None  # Kept to export again if its folder is removed.

    def latest(self, request: EvalRequest, weights: Arrays) -> None:
        """Exports `weights` as the greedy policy and as the exploring ("collect") policy.

        `request` gives their step counts. The best policy is exported again if its files are gone.
        """
        with self._lock:
            for kind in ("greedy", "collect"):
                self._write(kind, _Policy(request, weights))
            if self._best and not results.is_exported(self._folder, EXPORTS["best"]):
                self._write("best", self._best)

    def scored(self, request: EvalRequest, weights: Arrays, score: float) -> None:
        """Exports `weights` as the best policy if `score`, their mean return, is the best yet."""
        with self._lock:
            if not self._best or self._best.score <= score:
                self._best = _Policy(request, weights, score)
            elif results.is_exported(self._folder, EXPORTS["best"]):
                return
            self._write("best", self._best)

    def _write(self, kind: str, policy: _Policy) -> None:
        name, folder, (request, weights, score) = EXPORTS[kind], self._folder, policy
        self._presence.require_in_place()
        with self._watchdog.watching(f"Exporting {name}", EXPORT_SECS), folder.locked(POLICIES):
            field, ours = (
                ("eval_return", score) if kind == "best" else (self._clock_field, request.clock)
            )
            theirs = saved.read_variables(saved.read_files(folder, name)).get(field)
            # The final policy replaces even a later one, since the budget may have been lowered.
            if theirs is None or theirs <= ours or (request.final and kind != "best"):
                exporter = self._exporter(self._exploration if kind == "collect" else None)
                exporter.export(
                    folder, name, request.train_steps, request.env_steps, score, weights
                )
                logger.debug("Exported %s at %d steps.", name, request.clock)
