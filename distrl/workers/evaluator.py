"""The evaluator: plays greedy episodes and has SavedModels written, away from the learner."""

import functools
import statistics
from collections.abc import Callable

from distrl.acting import evaluation, recording, scores
from distrl.acting.env_runner import EnvRunner, EpisodeStats
from distrl.acting.rollout import Rollout
from distrl.cluster.protocol import EvalRequest, EvalResult
from distrl.core import packing
from distrl.core.algorithm import Algorithm
from distrl.core.environment import Task
from distrl.core.policy import NamedVariables
from distrl.core.randomness import Purpose, generator
from distrl.storage.files import Folder
from distrl.storage.records import VIDEOS
from distrl.system.watchdog import Watchdog
from distrl.workers.publisher import EXPORT_SECS, Publisher

_STEPS_PER_CALL = 25
_VIDEO_SECS = 20.0  # Without a GPU, MuJoCo takes about as long to draw them.


class Abandoned(Exception):
    """Nobody is waiting for the evaluation any more."""


class Evaluator:
    """One thread evaluates, and another may export meanwhile."""

    def __init__(
        self,
        task: Task,
        algorithm: Algorithm,
        folder: Folder,
        watchdog: Watchdog,
        run_id: str | None = None,
        filmed: Task | None = None,
    ) -> None:
        """With `filmed`, the task loaded to render, each evaluation also makes a video."""
        config, policy = algorithm.config, algorithm.policy
        self._seed, self._task, self._folder, self._watchdog = config.seed, task, folder, watchdog
        self._indices, self._state_spec = evaluation.indices_of(config), policy.state_spec
        self._variables = NamedVariables(policy.variables)
        count = len(self._indices)
        self._rollout = Rollout(policy, task.spaces, _STEPS_PER_CALL, count, greedy=True)
        self._publisher = Publisher(algorithm, task.spaces, folder, run_id)
        self._episodes: EnvRunner | None = None
        self._patience = evaluation.Patience(task)
        self._filmed = filmed and (filmed, Rollout(policy, task.spaces, 1, 1, greedy=True))
        self.is_unwanted: Callable[[], bool] = lambda: False  # If so, `Abandoned` is raised.

    def handle(self, eval_request: EvalRequest, packed_weights: bytes) -> EvalResult:
        weights = packing.unpack(packed_weights)
        if not eval_request.episodes:
            self._publisher.latest(eval_request, weights)
            return EvalResult(eval_request.recipient, eval_request.iteration, [], [], {})
        self._variables.assign(weights)
        played, cut = self._play(eval_request)
        if has_whole := bool((whole := played.without_diverged()).episodes):
            played = whole
        returns = [episode.total_reward for episode in played.episodes]
        lengths = [episode.length for episode in played.episodes]
        if has_whole:
            self._publisher.scored(eval_request, weights, statistics.fmean(returns))
        if self._filmed:
            self.close()  # The filmed environment has the first of their indices.
            self._record(*self._filmed, f"{VIDEOS}/{eval_request.clock}.mp4")
        info = scores.evaluation_info(played)
        return EvalResult(
            eval_request.recipient, eval_request.iteration, returns, lengths, info, cut
        )

    def close(self) -> None:
        """Closes the environments. The next evaluation opens them again."""
        episodes, self._episodes = self._episodes, None
        if episodes:
            with self._watchdog.watching():
                episodes.close()

    def _record(self, task: Task, step: Rollout, name: str) -> None:
        rng = generator(self._seed, Purpose.EVALUATION)
        act, index = functools.partial(step, rng=rng), self._indices[0]
        film = recording.record(
            task, index, 1, _VIDEO_SECS, act, rng, self._watchdog, self._state_spec
        )
        with self._watchdog.watching(f"Writing {name}", EXPORT_SECS):
            self._folder.write(name, film.mp4)

    def _play(self, eval_request: EvalRequest) -> tuple[EpisodeStats, int]:
        """Also returns how many of the episodes were cut for want of an end."""

        def advance() -> None:
            if self.is_unwanted():
                raise Abandoned
            self._patience.update()
            self._rollout(episodes, rng)

        rng, task = generator(self._seed, Purpose.EVALUATION), evaluation.with_an_end(self._task)
        with self._watchdog.watching():
            episodes = self._episodes = self._episodes or EnvRunner(
                task, self._indices, self._watchdog.tick, self._state_spec
            )
            self._patience.begin(episodes, eval_request.longest_episode)
            played = evaluation.play(episodes, eval_request.episodes, advance, rng)
        return played, self._patience.count_cut(played)
