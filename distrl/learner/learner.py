"""Implements the learner's main loop, which collects, trains, logs and schedules evaluations."""

import copy
import dataclasses
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from distrl.acting import scores
from distrl.cluster.worker_registry import WorkerRegistry
from distrl.config.config import Config
from distrl.core.environment import DIVERGED
from distrl.core.source import Source
from distrl.core.train_state import TrainState
from distrl.learner.activity import Activity
from distrl.learner.callbacks import Callbacks
from distrl.learner.eval_scheduler import EvalScheduler
from distrl.learner.run_writer import RunWriter
from distrl.learner.sources.rounds import Rounds
from distrl.learner.trainer import Trainer
from distrl.storage.records import Record

logger = logging.getLogger(__name__)

_MIN_EPISODES = 20  # Keeps a few lucky episodes from triggering --stop_at_return.
# With no --eval_interval, these set how often to evaluate. See `_evaluation_is_due`.
_EVALUATIONS, _MOST_ITERATIONS_BETWEEN = 10, 500
_USUAL_EPISODE_STEPS = 1_000  # The assumed episode length until there are episodes to measure.


@dataclasses.dataclass
class Learner:
    """Runs iterations, each of which trains on one round from the source, until the run ends."""

    config: Config
    trainer: Trainer
    registry: WorkerRegistry
    source: Source
    scheduler: EvalScheduler
    writer: RunWriter
    wall_secs: Callable[[], float]
    callbacks: Callbacks
    device: str  # The kind of device that it trains on, such as "CPU".
    _has_diverged: bool = False

    def run(self, untrained: TrainState | None, train_state: TrainState) -> Record:
        """Trains from `train_state` until the run ends, and returns the content of result.json.

        `untrained` is the state at iteration 0, or None if it cannot be rebuilt. A resumed run
        evaluates that state if its evaluation is missing.
        """
        self._activity = Activity(self.config.batch_size // self.config.num_shards)
        self.registry.status = self._status
        stopped_by = self._reason_to_stop(
            train_state, self.callbacks.still_stop_at(train_state.iteration)
        )
        # An earlier learner may have stopped with either of these evaluations still queued.
        if train_state.iteration and untrained:
            self._export_and_evaluate(untrained, export=False, final=False)
        self._export_and_evaluate(train_state, export=True, final=bool(stopped_by))
        self.trainer.update  # noqa: B018 - Traced while the actors collect the first round.
        rounds = Rounds(self.source)
        while not stopped_by:
            train_state, stopped_by = self._iterate(train_state, rounds)
        self.writer.flush(checkpoint=True)
        self.scheduler.finish()
        self.writer.flush()
        return self._result(train_state, stopped_by)

    def _iterate(self, before: TrainState, rounds: Rounds) -> tuple[TrainState, str | None]:
        """Trains on the round that follows the state `before`, and records the iteration.

        Returns the new state, and the reason to stop (such as "budget") or None to go on.
        """
        started = time.perf_counter()
        data = rounds.after(before)
        collected = time.perf_counter()
        train_state, scalars, histograms, new_rows = self.trainer.train(before, data)
        self.source.publish(train_state)

        for reason in data.unrepeatable:
            if reason not in train_state.unrepeatable:
                logger.warning("%s", reason)
                train_state = train_state.unrepeatable_because(reason)
        if f"info/{DIVERGED}" in scalars and not self._has_diverged:
            self._has_diverged = True
            logger.warning(
                "A simulation diverged in iteration %d. Such a step cuts its episode, and its "
                "reward and observation are dropped; info/%s marks those iterations. Try a "
                "smaller timestep.",
                train_state.iteration,
                DIVERGED,
            )
        train_state = copy.replace(
            train_state, source=self.source.save(), wall_secs=self.wall_secs()
        )
        line = {
            "iteration": train_state.iteration,
            "env_steps": train_state.env_steps,
            "train_steps": train_state.train_steps,
            "wall_secs": round(train_state.wall_secs, 4),
            **scalars,
            "wait_secs": round(collected - started, 6),
            "compute_secs": round(time.perf_counter() - collected, 6),
        }
        own, asked_to_stop = self.callbacks.after_iteration(line)
        stopped_by = self._reason_to_stop(train_state, asked_to_stop)
        last, interval = bool(stopped_by), self.config.summary_interval
        summary = own if interval else {}  # A callback may give a scalar only now and then.
        if interval and (self._due(train_state, interval) or train_state.iteration == 1 or last):
            summary = line | own | histograms
        self.writer.add_iteration(train_state, line | own, summary, new_rows)
        export = last or self._due(train_state, self.config.policy_save_interval)
        self._export_and_evaluate(train_state, export=export, final=last)
        self._activity.add(line, list(data.actors))
        return train_state, stopped_by

    def _reason_to_stop(self, train_state: TrainState, asked_by_callback: bool) -> str | None:
        if (goal := self.config.stop_at_return) is not None:
            returns = self._scored_episodes(train_state)[:, 0]
            if len(returns) >= _MIN_EPISODES and returns.mean() >= goal:
                return "stop_at_return"
        if asked_by_callback:
            return "callback"
        return "budget" if train_state.iteration >= self.config.final_iteration else None

    def _export_and_evaluate(self, train_state: TrainState, *, export: bool, final: bool) -> None:
        """Queues an export if `export` is set, and an evaluation if one is due and not yet done.

        Evaluations are due for the untrained policy, for the final one, and at intervals between.
        `final` is True if the run ends at `train_state`.
        """
        config, iteration = self.config, train_state.iteration
        if export:
            self.scheduler.export(train_state, final=final)
        due = iteration == 0 or final or self._evaluation_is_due(train_state)
        if due and config.eval_interval != 0 and iteration not in self.writer.evaluations:
            self.scheduler.evaluate(train_state, config.eval_episodes, final=final)

    def _evaluation_is_due(self, train_state: TrainState) -> bool:
        """Returns whether a periodic evaluation falls on this iteration.

        With no --eval_interval, the period is a tenth of the budget, or 500 iterations if that is
        less. It is multiplied as needed so that evaluation takes no more env steps than training.
        """
        config = self.config
        if config.eval_interval is not None:
            return self._due(train_state, config.eval_interval)
        period = min(-(-config.final_iteration // _EVALUATIONS), _MOST_ITERATIONS_BETWEEN)
        if train_state.iteration % period:
            return False
        if not train_state.env_steps:
            return True
        lengths = self._scored_episodes(train_state)[:, 1]
        length = lengths.mean() if len(lengths) else _USUAL_EPISODE_STEPS
        periods = math.ceil(config.eval_episodes * length / (period * config.batch_size))
        return train_state.iteration % (period * periods) == 0

    def _scored_episodes(self, train_state: TrainState) -> np.ndarray:
        return train_state.recent_episodes[scores.counted(train_state, self.config.num_envs)]

    def _due(self, train_state: TrainState, interval: int) -> bool:
        """Returns whether the last iteration passed a multiple of `interval` train steps."""
        return bool(interval) and train_state.train_steps % interval < train_state.new_train_steps

    def _status(self) -> dict[str, Any]:
        evaluators = [each.name for each in self.registry.workers("evaluator")]
        return self._activity.status(self.source.shards_by_actor(), evaluators)

    def _result(self, train_state: TrainState, stopped_by: str) -> Record:
        wall_secs = self.wall_secs()
        evaluation = self.writer.evaluations.get(train_state.iteration, {})
        return {
            "iteration": train_state.iteration,
            "env_steps": train_state.env_steps,
            "train_steps": train_state.train_steps,
            "wall_secs": round(wall_secs, 3),
            "env_steps_per_sec": round(train_state.env_steps / wall_secs, 1),
            "stopped_by": stopped_by,
            "train_return": scores.metrics(train_state, [], self.config.num_envs)["train_return"],
            "eval_return": evaluation.get("eval_return"),
            "weights_sha256": train_state.weights_sha256,
            "exactly_repeatable": not train_state.unrepeatable,
            "not_repeatable_because": list(train_state.unrepeatable),
            "platform": train_state.platform,
            "learner_device": self.device,
            "shard_rounds_by_actor": dict(sorted(self._activity.answers_by_actor.items())),
        }
