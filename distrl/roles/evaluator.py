"""The evaluator: plays greedy episodes and writes SavedModels, away from the learner."""

import functools
import logging
import math
import statistics

from distrl.core import protocol
from distrl.core.config import Config
from distrl.core.environment import Task
from distrl.core.policy import NamedVariables, Policy
from distrl.core.protocol import Review, Verdict
from distrl.core.randomness import Purpose, generator
from distrl.policies import export
from distrl.roles import evaluation
from distrl.roles.episodes import Episode, Episodes
from distrl.roles.rollout import Rollout
from distrl.roles.watchdog import Watchdog
from distrl.storage.files import Folder

logger = logging.getLogger(__name__)

_STEPS_PER_CALL = 25


class Evaluator:
    """It remembers nothing that matters: even the best return is read from that policy's export."""

    def __init__(
        self, config: Config, task: Task, policy: Policy, folder: Folder, watchdog: Watchdog
    ) -> None:
        self._seed, self._task, self._policy = config.seed, task, policy
        self._folder, self._watchdog = folder, watchdog
        self._num_envs = min(config.eval_episodes, evaluation.MAX_PARALLEL_ENVS)
        self._variables = NamedVariables(policy.variables)
        self._rollout = Rollout(policy, task.spaces, _STEPS_PER_CALL, self._num_envs, greedy=True)
        self._episodes: Episodes | None = None

    def review(self, review: Review, weights: bytes) -> Verdict:
        self._variables.assign(protocol.unpack(weights))
        if review.export:
            self._export(self._greedy, export.GREEDY, review)
            self._export(self._collect, export.COLLECT, review)
        played = self._play(review.episodes) if review.episodes else []
        returns = [episode.total_reward for episode in played]
        if returns:
            score = statistics.fmean(returns)
            best = export.read_metadata(self._folder, export.BEST, "eval_return")
            if best is None or score >= best:
                self._export(self._greedy, export.BEST, review, score)
        return Verdict(review.recipient, review.iteration, returns, [e.length for e in played])

    def close(self) -> None:
        if self._episodes:
            with self._watchdog.watching():
                self._episodes.close()

    @functools.cached_property
    def _greedy(self) -> export.Exporter:
        return export.Exporter(self._policy, self._task.spaces, greedy=True)

    @functools.cached_property
    def _collect(self) -> export.Exporter:
        return export.Exporter(self._policy, self._task.spaces, greedy=False)

    def _export(
        self, exporter: export.Exporter, name: str, review: Review, score: float = math.nan
    ) -> None:
        exporter.export(self._folder, name, review.train_steps, review.env_steps, score)
        logger.debug("Exported %s at %d env steps.", name, review.env_steps)

    def _play(self, count: int) -> list[Episode]:
        rng = generator(self._seed, Purpose.EVALUATION)
        with self._watchdog.watching():
            episodes = self._episodes or Episodes(self._task, self._num_envs, self._watchdog.tick)
            self._episodes = episodes
            return evaluation.play(episodes, count, lambda: self._rollout(episodes, rng), rng)
