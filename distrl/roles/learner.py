"""The learner: orders rounds, trains on them, and triggers everything else."""

import collections
import dataclasses
import logging
import time
from collections.abc import Callable
from typing import Any

from distrl.core.config import Config
from distrl.core.progress import Progress
from distrl.roles.dispatcher import Answer, Dispatcher
from distrl.roles.journal import Journal
from distrl.roles.reviews import Reviews
from distrl.roles.roster import Roster
from distrl.roles.trainer import Trainer
from distrl.storage.records import Record

logger = logging.getLogger(__name__)

_STATUS_WINDOW_SECS = 10.0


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

    def run(self, progress: Progress) -> Record:
        """Trains from `progress` to the end of the budget, and returns the result."""
        self._deliveries: collections.Counter[str] = collections.Counter()
        self._recent: collections.deque[tuple[Record, list[str]]] = collections.deque()
        self.roster.status = self._status
        self._review(progress, first=True)
        self.trainer.update  # noqa: B018 - Traced while the actors collect the first round.
        while progress.iteration < self.config.final_iteration:
            progress = self._iterate(progress)
        self.journal.flush(checkpoint=True)
        self.reviews.finish()
        self.journal.flush()
        return self._result(progress)

    def _iterate(self, before: Progress) -> Progress:
        started = time.perf_counter()
        answers = self.dispatcher.collect(before.iteration, self.timeout_secs)
        collected = time.perf_counter()
        progress, scalars, histograms = self.trainer.train(before, answers)
        self.dispatcher.publish(progress.iteration, progress.policy)

        progress = _note_irregularities(progress, answers)
        progress = dataclasses.replace(progress, wall_secs=self.wall_secs())
        line = {
            "iteration": progress.iteration,
            "env_steps": progress.env_steps,
            "train_steps": progress.train_steps,
            "wall_secs": round(progress.wall_secs, 4),
            **scalars,
            "wait_secs": round(collected - started, 6),
            "compute_secs": round(time.perf_counter() - collected, 6),
        }
        interval = self.config.summary_interval
        summarize = interval and (self._due(progress, interval) or self._at_an_end(progress, 1))
        self.journal.add_iteration(progress, line, histograms if summarize else None)
        self._review(progress)
        self._remember(line, [answer.actor.name for answer in answers])
        return progress

    def _review(self, progress: Progress, *, first: bool = False) -> None:
        """Exports and evaluates the untrained policy, the final one, and others by interval."""
        config, at_an_end = self.config, self._at_an_end(progress, 0)
        export = first or at_an_end or self._due(progress, config.policy_save_interval)
        evaluate = config.eval_interval and (at_an_end or self._due(progress, config.eval_interval))
        if progress.iteration in self.journal.evaluations:
            evaluate = False
        if export or evaluate:
            episodes = config.eval_episodes if evaluate else 0
            self.reviews.request(progress, export=export, episodes=episodes)

    def _at_an_end(self, progress: Progress, first_iteration: int) -> bool:
        return progress.iteration in (first_iteration, self.config.final_iteration)

    def _due(self, progress: Progress, interval: int) -> bool:
        """Whether the last iteration passed a multiple of `interval` train steps."""
        return bool(interval) and progress.train_steps % interval < self.trainer.train_steps

    def _remember(self, line: Record, actors: list[str]) -> None:
        self._deliveries.update(actors)
        with self.roster.changed:
            recent = self._recent
            recent.append((line, actors))
            while (
                len(recent) > 2
                and line["wall_secs"] - recent[0][0]["wall_secs"] > _STATUS_WINDOW_SECS
            ):
                recent.popleft()

    def _status(self) -> dict[str, Any]:
        """For `distrl status`. Rates cover the last few seconds."""
        lines = [line for line, _ in self._recent]
        waited, computed = (sum(line[k] for line in lines) for k in ("wait_secs", "compute_secs"))
        sequences = collections.Counter(name for _, actors in self._recent for name in actors)
        rate = self.config.batch_size / self.config.num_shards / (waited + computed) if lines else 0
        return {
            "latest": lines[-1] if lines else None,
            "waiting_fraction": waited / (waited + computed) if lines else None,
            "evaluators": [worker.name for worker in self.roster.workers("evaluator")],
            "actors": {
                actor.name: {
                    "shards": self.dispatcher.loads[actor],
                    "env_steps_per_sec": round(sequences[actor.name] * rate, 1),
                }
                for actor in self.roster.workers("actor")
            },
        }

    def _result(self, progress: Progress) -> Record:
        wall_secs = self.wall_secs()
        evaluation = self.journal.evaluations.get(progress.iteration, {})
        return {
            "iteration": progress.iteration,
            "env_steps": progress.env_steps,
            "train_steps": progress.train_steps,
            "wall_secs": round(wall_secs, 3),
            "env_steps_per_sec": round(progress.env_steps / wall_secs, 1),
            "eval_return": evaluation.get("eval_return"),
            "weights_sha256": progress.weights_sha256,
            "exactly_repeatable": not progress.unrepeatable,
            "not_repeatable_because": list(progress.unrepeatable),
            "platform": progress.platform,
            "shard_rounds_by_actor": dict(sorted(self._deliveries.items())),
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
    return progress
