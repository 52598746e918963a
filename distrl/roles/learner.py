"""The learner: orders rounds, trains on them, and triggers everything else."""

import copy
import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from distrl.core import importing
from distrl.core.config import Config
from distrl.core.environment import DIVERGED
from distrl.core.progress import Progress
from distrl.roles import scores
from distrl.roles.activity import Activity
from distrl.roles.callbacks import Callbacks
from distrl.roles.dispatcher import Answer, Dispatcher
from distrl.roles.journal import Journal
from distrl.roles.reviews import Reviews
from distrl.roles.roster import Roster
from distrl.roles.rounds import Rounds
from distrl.roles.trainer import Trainer
from distrl.storage.records import Record

logger = logging.getLogger(__name__)

_MIN_EPISODES = 20  # For --stop_at_return, so that a few lucky ones do not end a run.
_EVALUATIONS, _MOST_ITERATIONS_BETWEEN = 10, 500  # In a run with no --eval_interval.
_USUAL_EPISODE_STEPS = 1_000


@dataclasses.dataclass
class Learner:
    config: Config
    trainer: Trainer
    roster: Roster
    dispatcher: Dispatcher
    reviews: Reviews
    journal: Journal
    wall_secs: Callable[[], float]
    timeout_secs: float  # For actors to appear.
    callbacks: Callbacks
    device: str  # The kind that it trains on.
    _has_diverged: bool = False

    def run(self, untrained: Progress | None, progress: Progress) -> Record:
        """Trains from `progress` to the end of the budget or a stop, and returns the result.

        `untrained` is where the run began, if that can still be had.
        """
        self._activity = Activity(self.config.batch_size // self.config.num_shards)
        self.roster.status = self._status
        stopped_by = self._reason_to_stop(
            progress, self.callbacks.still_stop_at(progress.iteration)
        )
        # Either may have been waiting its turn when an earlier learner stopped.
        if progress.iteration and untrained:
            self._review(untrained, export=False, final=False)
        self._review(progress, export=True, final=bool(stopped_by))
        self.trainer.update  # noqa: B018 - Traced while the actors collect the first round.
        collect = functools.partial(self.dispatcher.collect, timeout_secs=self.timeout_secs)
        rounds = Rounds(collect, self.dispatcher.example, first=progress.iteration)
        while not stopped_by:
            progress, stopped_by = self._iterate(progress, rounds)
        self.journal.flush(checkpoint=True)
        self.reviews.finish()
        self.journal.flush()
        return self._result(progress, stopped_by)

    def _iterate(self, before: Progress, rounds: Rounds) -> tuple[Progress, str | None]:
        """Also returns why the run ends here, if it does."""
        started = time.perf_counter()
        batch, answers = next(rounds)
        collected = time.perf_counter()
        progress, scalars, histograms = self.trainer.train(before, batch, answers)
        self.dispatcher.publish(progress.iteration, progress.policy)

        progress = _note_irregularities(progress, answers)
        if f"info/{DIVERGED}" in scalars and not self._has_diverged:
            self._has_diverged = True
            logger.warning(
                "A simulation diverged in iteration %d. Such a step cuts its episode, and its "
                "reward and observation are dropped; info/%s marks those iterations. Try a "
                "smaller timestep.",
                progress.iteration,
                DIVERGED,
            )
        progress = copy.replace(progress, wall_secs=self.wall_secs())
        line = {
            "iteration": progress.iteration,
            "env_steps": progress.env_steps,
            "train_steps": progress.train_steps,
            "wall_secs": round(progress.wall_secs, 4),
            **scalars,
            "wait_secs": round(collected - started, 6),
            "compute_secs": round(time.perf_counter() - collected, 6),
        }
        own, asked_to_stop = self.callbacks.after_iteration(line)
        stopped_by = self._reason_to_stop(progress, asked_to_stop)
        last, interval = bool(stopped_by), self.config.summary_interval
        summary = own if interval else {}  # A callback may give a scalar only now and then.
        if interval and (self._due(progress, interval) or progress.iteration == 1 or last):
            summary = line | own | histograms
        self.journal.add_iteration(progress, line | own, summary, self.trainer.feed.new_rows)
        export = last or self._due(progress, self.config.policy_save_interval)
        self._review(progress, export=export, final=last)
        self._activity.add(line, [answer.actor.name for answer in answers])
        return progress, stopped_by

    def _reason_to_stop(self, progress: Progress, asked_by_callback: bool) -> str | None:
        if (goal := self.config.stop_at_return) is not None:
            returns = self._scored_episodes(progress)[:, 0]
            if len(returns) >= _MIN_EPISODES and returns.mean() >= goal:
                return "stop_at_return"
        if asked_by_callback:
            return "callback"
        return "budget" if progress.iteration >= self.config.final_iteration else None

    def _review(self, progress: Progress, *, export: bool, final: bool) -> None:
        """Evaluates the untrained policy, the final one, and others by interval, each once."""
        config, iteration = self.config, progress.iteration
        if export:
            self.reviews.export(progress, final=final)
        due = iteration == 0 or final or self._evaluation_is_due(progress)
        if due and config.eval_interval != 0 and iteration not in self.journal.evaluations:
            self.reviews.evaluate(progress, config.eval_episodes, final=final)

    def _evaluation_is_due(self, progress: Progress) -> bool:
        """With no interval, at each tenth of the budget, but never for more steps than training."""
        config = self.config
        if config.eval_interval is not None:
            return self._due(progress, config.eval_interval)
        period = min(-(-config.final_iteration // _EVALUATIONS), _MOST_ITERATIONS_BETWEEN)
        if progress.iteration % period:
            return False
        lengths = self._scored_episodes(progress)[:, 1]
        length = lengths.mean() if len(lengths) else _USUAL_EPISODE_STEPS
        periods = math.ceil(config.eval_episodes * length / (period * config.batch_size))
        return progress.iteration % (period * periods) == 0

    def _scored_episodes(self, progress: Progress) -> np.ndarray:
        return progress.recent_episodes[scores.counted(progress, self.config.num_envs)]

    def _due(self, progress: Progress, interval: int) -> bool:
        """Whether the last iteration passed a multiple of `interval` train steps."""
        return bool(interval) and progress.train_steps % interval < progress.new_train_steps

    def _status(self) -> dict[str, Any]:
        shards = {each.name: self.dispatcher.loads[each] for each in self.roster.workers("actor")}
        return self._activity.status(shards, [e.name for e in self.roster.workers("evaluator")])

    def _result(self, progress: Progress, stopped_by: str) -> Record:
        wall_secs = self.wall_secs()
        evaluation = self.journal.evaluations.get(progress.iteration, {})
        return {
            "iteration": progress.iteration,
            "env_steps": progress.env_steps,
            "train_steps": progress.train_steps,
            "wall_secs": round(wall_secs, 3),
            "env_steps_per_sec": round(progress.env_steps / wall_secs, 1),
            "stopped_by": stopped_by,
            "train_return": scores.metrics(progress, [], self.config.num_envs)["train_return"],
            "eval_return": evaluation.get("eval_return"),
            "weights_sha256": progress.weights_sha256,
            "exactly_repeatable": not progress.unrepeatable,
            "not_repeatable_because": list(progress.unrepeatable),
            "platform": progress.platform,
            "learner_device": self.device,
            "shard_rounds_by_actor": dict(sorted(self._activity.answers_by_actor.items())),
        }


def _note_irregularities(progress: Progress, answers: list[Answer]) -> Progress:
    """Records what in this round makes the run differ from another of the same command."""
    cut = [shard for shard, answer in enumerate(answers) if not answer.outcome.continued]
    if cut and progress.iteration > 1:
        logger.warning(
            "Shards %s started new episodes in iteration %d: their environments cannot be saved, "
            "and a restart or a change of actors cut them off.",
            cut,
            progress.iteration,
        )
        progress = progress.unrepeatable_because("Some shards started new episodes mid-run.")
    for platform in {answer.actor.platform for answer in answers} - {progress.platform}:
        if (reason := f"An actor ran on {platform}.") not in progress.unrepeatable:
            logger.warning("%s The run began on %s.", reason, progress.platform)
            progress = progress.unrepeatable_because(reason)
    reasons = [note for answer in answers for note in answer.outcome.notes]
    for answer in answers:
        if modules := importing.differing(progress.code, answer.actor.code):
            reasons.append(f"An actor ran another version of {modules} than the learner.")
    for reason in reasons:
        if reason not in progress.unrepeatable:
            logger.warning("%s", reason)
            progress = progress.unrepeatable_because(reason)
    return progress
