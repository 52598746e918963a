"""Writes metrics, replay rows and checkpoints in the background, so training need not wait."""

import logging
import statistics
import threading
import time
from typing import NamedTuple, Self

import numpy as np

from distrl.acting.evaluation import ADVICE_ON_ENDLESS
from distrl.cluster.protocol import EvalRequest, EvalResult
from distrl.config.config import Config
from distrl.core.sequence_batch import SequenceBatch
from distrl.core.train_state import TrainState
from distrl.errors import DistrlError, Interrupted
from distrl.learner.callbacks import Callbacks
from distrl.monitoring import console
from distrl.monitoring.events import EventFile
from distrl.storage import checkpoints, records
from distrl.storage.files import Folder
from distrl.storage.lease import Lease
from distrl.storage.records import EVALUATIONS, METRICS, Record
from distrl.storage.replay_log import ReplayLog
from distrl.system import threads

logger = logging.getLogger(__name__)

_FLUSH_SECS, _REMOTE_FLUSH_SECS = 0.2, 5.0  # An object store rewrites a file to append to it.
_MAX_BACKLOG_BYTES = 2**28


class _Entry(NamedTuple):
    line: Record
    summary: Record  # The values to write to TensorBoard.
    to_keep: TrainState | None  # A state to checkpoint permanently, for --checkpoints_at.
    new_rows: np.ndarray | None  # The rows [N, bytes] that were added to the replay buffer.


class RunWriter:
    """Records a run in its folder. As a context manager, it checkpoints on any kind of exit.

    Lines of metrics reach the disk before the checkpoint that covers them, and a resumed run drops
    the lines past its checkpoint. Each iteration therefore has exactly one line.
    """

    def __init__(
        self,
        folder: Folder,
        lease: Lease,
        config: Config,
        train_state: TrainState,
        callbacks: Callbacks,
        example: SequenceBatch,
    ) -> None:
        """Prepares to continue from `train_state`, and drops any records written after it.

        `lease` is verified before each write. `callbacks` see each evaluation. `example` is a round
        of sequences, whose shapes and dtypes give the layout of stored replay rows.
        """
        self._folder, self._lease, self._config = folder, lease, config
        self._callbacks = callbacks
        self.replay_log = ReplayLog(folder, example, config.buffer_capacity, train_state.rows_added)
        if missing := train_state.iteration - len(
            records.rewind_lines(folder, METRICS, train_state.iteration)
        ):
            logger.warning(
                "%s lacks the lines of %d of the %d iterations so far. They cannot be made again.",
                folder.path(METRICS),
                missing,
                train_state.iteration,
            )
        self.evaluations = {
            line["iteration"]: line
            for line in records.rewind_lines(folder, EVALUATIONS, train_state.iteration)
        }
        self._train_events = EventFile(folder, "train", train_state.clock + 1)
        self._eval_events = EventFile(folder, "eval", train_state.clock + 1)
        self._display = console.ProgressDisplay(config.data.clock, config.budget)
        self._latest = self.saved = train_state
        self._saved_at = time.monotonic()
        self._entries: list[_Entry] = []
        self._new_evaluations: list[Record] = []
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        period_secs = _REMOTE_FLUSH_SECS if self._folder.remote else _FLUSH_SECS
        threads.repeat(self._flush_unless_costly, period_secs, self._closed)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            self.close()
        except DistrlError as failure:
            if error is None or isinstance(error, Interrupted):
                raise
            logger.debug("No last checkpoint: %s", failure)
        if isinstance(error, Interrupted) and self.saved.iteration:
            console.say(f"Saved at {self.saved.clock:,} steps. The same command resumes.")

    def close(self) -> None:
        """Writes all that is queued, checkpoints the last finished iteration, and stops writing."""
        try:
            self.flush(checkpoint=True, last=True)
        finally:
            self._display.close()

    def add_iteration(
        self, train_state: TrainState, line: Record, summary: Record, new_rows: np.ndarray | None
    ) -> None:
        """Queues an iteration's metrics `line`, TensorBoard `summary` and new replay rows.

        `train_state` is the state after the iteration. `new_rows` [N, bytes] holds N packed
        sequences, or is None if there are none. The call blocks to write only if the queued rows
        exceed `_MAX_BACKLOG_BYTES`.
        """
        before, after = self._latest.clock, train_state.clock
        keep = any(before < steps <= after for steps in self._config.checkpoints_at)
        with self._lock:
            self._entries.append(_Entry(line, summary, train_state if keep else None, new_rows))
            self._latest = train_state
            backlog = len(self._entries) * (0 if new_rows is None else new_rows.nbytes)
        self._display.latest = line
        if backlog > _MAX_BACKLOG_BYTES:  # The disk is slower than the actors.
            self.flush()

    def add_evaluation(self, request: EvalRequest, result: EvalResult, wall_secs: float) -> None:
        """Turns an evaluation into a line of metrics, passes it to the callbacks and queues it.

        `wall_secs` is the run's elapsed time when the result arrived.
        """
        line = {
            "iteration": request.iteration,
            "env_steps": request.env_steps,
            "train_steps": request.train_steps,
            "wall_secs": round(wall_secs, 3),
            "eval_return": statistics.fmean(result.returns),
            "eval_return_std": statistics.pstdev(result.returns),
            "eval_episode_length": statistics.fmean(result.lengths),
            "episodes": len(result.returns),
            **result.info,
        }
        if result.cut_episodes:
            line["cut_episodes"] = result.cut_episodes
            if not any("cut_episodes" in each for each in self.evaluations.values()):
                logger.warning(
                    "%d evaluation episodes of %s had not ended after %d steps, and are scored as "
                    "far as that. %s",
                    result.cut_episodes,
                    self._config.env.env_name,
                    max(result.lengths),
                    ADVICE_ON_ENDLESS,
                )
        line |= self._callbacks.after_evaluation(line)
        with self._lock:
            self.evaluations[request.iteration] = line
            self._new_evaluations.append(line)

    def _flush_unless_costly(self) -> None:
        if self._folder.may_append():
            self.flush()

    def flush(self, *, checkpoint: bool = False, last: bool = False) -> None:
        """Writes all that is queued, and a checkpoint if one is overdue or `checkpoint` is set.

        After a flush with `last`, or one that fails, nothing more is written.
        """
        with self._writing:
            if self._closed.is_set():
                return
            if last:
                self._closed.set()
            with self._lock:
                entries, self._entries = self._entries, []
                evaluations, self._new_evaluations = self._new_evaluations, []
                latest = self._latest
            overdue = time.monotonic() - self._saved_at >= self._config.checkpoint_interval_secs
            to_save = latest if latest is not self.saved and (checkpoint or overdue) else None
            if entries or evaluations or to_save:
                try:
                    self._write(entries, evaluations, to_save)
                except DistrlError:
                    self._closed.set()  # With lines missing, no later checkpoint may be written.
                    raise

    def _write(
        self, entries: list[_Entry], evaluations: list[Record], to_save: TrainState | None
    ) -> None:
        self._lease.verify()
        records.append_lines(self._folder, METRICS, (entry.line for entry in entries))
        records.append_lines(self._folder, EVALUATIONS, evaluations)
        for line, summary, kept, new_rows in entries:
            if new_rows is not None:
                self.replay_log.add(new_rows)
            if kept:
                self.replay_log.save()  # Later rows could push out some that this checkpoint needs.
            if summary:
                self._train_events.add(line[self._config.data.clock], summary)
        for line in evaluations:
            self._eval_events.add(line[self._config.data.clock], line)
        self._train_events.flush()
        self._eval_events.flush()

        to_keep = [entry.to_keep for entry in entries if entry.to_keep]
        if to_keep or to_save:
            self._folder.sync(METRICS)
            self.replay_log.save()
        for train_state in to_keep:
            checkpoints.keep(self._folder, train_state)
        if to_save:
            checkpoints.save(self._folder, to_save)
            self.replay_log.prune()
            self.saved, self._saved_at = to_save, time.monotonic()
            logger.debug("Checkpoint at %d steps.", to_save.clock)
