"""The evaluator: plays greedy episodes and writes SavedModels, away from the learner."""

import functools
import logging
import math
import statistics

from distrl.core import protocol
from distrl.core.algorithm import Algorithm
from distrl.core.config import Config
from distrl.core.environment import Task
from distrl.core.policy import NamedVariables
from distrl.core.protocol import Review, Verdict
from distrl.core.randomness import Purpose, generator
from distrl.policies import export, saved
from distrl.roles import evaluation, recording, scores
from distrl.roles.episodes import Episodes, Tally
from distrl.roles.rollout import Rollout
from distrl.roles.watchdog import Watchdog
from distrl.storage.files import Folder
from distrl.storage.records import EXPORTS, POLICIES, VIDEOS

logger = logging.getLogger(__name__)

_STEPS_PER_CALL = 25
_EXPORT_SECS = 300.0
_VIDEO_SECS = 20.0  # Without a GPU, MuJoCo takes about as long to draw them.


class Evaluator:
    """It remembers nothing that matters: even the best return is read from that policy's export."""

    def __init__(
        self,
        config: Config,
        task: Task,
        algorithm: Algorithm,
        folder: Folder,
        watchdog: Watchdog,
        filmed: Task | None = None,
    ) -> None:
        """With `filmed`, the task loaded to render, each evaluation also makes a video."""
        self._seed, self._task = config.seed, evaluation.with_an_end(task)
        self._folder, self._watchdog = folder, watchdog
        num_envs = min(config.eval_episodes, evaluation.MAX_PARALLEL_ENVS)
        self._indices = range(config.num_envs, config.num_envs + num_envs)
        policy = algorithm.policy
        self._state_spec = policy.state_spec
        self._exploration = algorithm.exploration(config.final_env_steps, shard=0)
        self._variables = NamedVariables(policy.variables)
        self._rollout = Rollout(policy, task.spaces, _STEPS_PER_CALL, num_envs, greedy=True)
        self._exporter = functools.cache(functools.partial(export.Exporter, policy, task.spaces))
        self._episodes: Episodes | None = None
        self._filmed = filmed and (filmed, Rollout(policy, task.spaces, 1, 1, greedy=True))

    def review(self, review: Review, weights: bytes) -> Verdict:
        self._variables.assign(protocol.unpack(weights))
        if review.export:
            self._export("greedy", review)
            self._export("collect", review)
        played = self._play(review.episodes) if review.episodes else Tally(0, [], {})
        returns = [episode.total_reward for episode in played.episodes]
        lengths = [episode.length for episode in played.episodes]
        if returns:
            self._export("best", review, statistics.fmean(returns))
            if self._filmed:
                self._record(*self._filmed, f"{VIDEOS}/{review.env_steps}.mp4")
        return Verdict(
            review.recipient, review.iteration, returns, lengths, scores.evaluation_info(played)
        )

    def close(self) -> None:
        if self._episodes:
            with self._watchdog.watching():
                self._episodes.close()

    def _export(self, kind: str, review: Review, score: float = math.nan) -> None:
        """Never replaces a better or later policy, as an evaluator that was frozen might."""
        name, folder = EXPORTS[kind], self._folder
        with self._watchdog.watching(f"Exporting {name}", _EXPORT_SECS), folder.locked(POLICIES):
            field, ours = (
                ("eval_return", score) if kind == "best" else ("env_steps", review.env_steps)
            )
            theirs = saved.read_metadata(folder, name, field)
            # The budget may have been lowered since a later policy was exported.
            if theirs is None or theirs <= ours or (review.final and kind != "best"):
                exporter = self._exporter(self._exploration if kind == "collect" else None)
                exporter.export(folder, name, review.train_steps, review.env_steps, score)
                logger.debug("Exported %s at %d env steps.", name, review.env_steps)

    def _record(self, task: Task, step: Rollout, name: str) -> None:
        rng = generator(self._seed, Purpose.EVALUATION)
        act, index = functools.partial(step, rng=rng), self._indices[0]
        film = recording.record(
            task, index, 1, _VIDEO_SECS, act, rng, self._watchdog, self._state_spec
        )
        with self._watchdog.watching(f"Writing {name}", _EXPORT_SECS):
            self._folder.write(name, film.mp4)

    def _play(self, count: int) -> Tally:
        rng = generator(self._seed, Purpose.EVALUATION)
        with self._watchdog.watching():
            episodes = self._episodes or Episodes(
                self._task, self._indices, self._watchdog.tick, self._state_spec
            )
            self._episodes = episodes
            return evaluation.play(episodes, count, lambda: self._rollout(episodes, rng), rng)
