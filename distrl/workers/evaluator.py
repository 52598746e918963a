"""Implements the evaluator, which plays greedy episodes and exports policies for the learner."""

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
_VIDEO_SECS = 20.0  # Without a GPU, MuJoCo takes about this long to render such a video.


class Abandoned(Exception):
    """Ends an evaluation early because no learner is waiting for its result any more."""


class Evaluator:
    """Answers `EvalRequest`s. One thread may export a policy while another thread evaluates."""

    def __init__(
        self,
        task: Task,
        algorithm: Algorithm,
        folder: Folder,
        watchdog: Watchdog,
        run_id: str | None = None,
        filmed: Task | None = None,
    ) -> None:
        """Prepares to evaluate on `task`, and to export into the run folder `folder`.

        With `run_id`, exports fail once the folder no longer holds that run. `filmed` is the same
        task loaded for rendering. If it is given, evaluations also record video.
        """
        config, policy = algorithm.config, algorithm.policy
        self._seed, self._task, self._folder, self._watchdog = config.seed, task, folder, watchdog
        self._indices, self._state_spec = evaluation.indices_of(config), policy.state_spec
        self._variables = NamedVariables(policy.variables)
        count = len(self._indices)
        self._rollout = Rollout(policy, task.spaces, _STEPS_PER_CALL, count, greedy=True)
        self._publisher = Publisher(algorithm, task.spaces, folder, run_id)
        self._runner: EnvRunner | None = None
        self._patience = evaluation.GrowingLimit(task)
        self._filmed = filmed and (filmed, Rollout(policy, task.spaces, 1, 1, greedy=True))
        # An evaluation polls this hook, and raises `Abandoned` once it returns True.
        self.is_unwanted: Callable[[], bool] = lambda: False

    def handle(self, request: EvalRequest, packed_weights: bytes) -> EvalResult:
        """Evaluates the policy `packed_weights`, or exports it if `request` asks for no episodes.

        Returns each episode's return and length, or none for an export. An evaluation also exports
        the policy if it is the best so far. Episodes whose simulation diverged are left out. If all
        diverged, they are reported, but cannot make a best policy.
        """
        weights = packing.unpack(packed_weights)
        if not request.episodes:
            self._publisher.latest(request, weights)
            return EvalResult(request.recipient, request.iteration, [], [], {})
        self._variables.assign(weights)
        played, cut = self._play(request)
        if has_whole := bool((whole := played.without_diverged()).episodes):
            played = whole
        returns = [episode.total_reward for episode in played.episodes]
        lengths = [episode.length for episode in played.episodes]
        if has_whole:
            self._publisher.scored(request, weights, statistics.fmean(returns))
        if self._filmed:
            self.close()  # The video's environment reuses the first evaluation index.
            self._record(*self._filmed, f"{VIDEOS}/{request.clock}.mp4")
        info = scores.evaluation_info(played)
        return EvalResult(request.recipient, request.iteration, returns, lengths, info, cut)

    def close(self) -> None:
        """Closes the environments. The next evaluation opens them again."""
        runner, self._runner = self._runner, None
        if runner:
            with self._watchdog.watching():
                runner.close()

    def _record(self, task: Task, step: Rollout, name: str) -> None:
        rng = generator(self._seed, Purpose.EVALUATION)
        act, index = functools.partial(step, rng=rng), self._indices[0]
        film = recording.record(
            task, index, 1, _VIDEO_SECS, act, rng, self._watchdog, self._state_spec
        )
        with self._watchdog.watching(f"Writing {name}", EXPORT_SECS):
            self._folder.write(name, film.mp4)

    def _play(self, request: EvalRequest) -> tuple[EpisodeStats, int]:
        """Returns the played episodes, and how many were cut because they did not end in time."""

        def advance() -> None:
            if self.is_unwanted():
                raise Abandoned
            self._patience.update()
            self._rollout(runner, rng)

        rng, task = (
            generator(self._seed, Purpose.EVALUATION),
            evaluation.with_time_limit(self._task),
        )
        with self._watchdog.watching():
            runner = self._runner = self._runner or EnvRunner(
                task, self._indices, self._watchdog.tick, self._state_spec
            )
            self._patience.begin(runner, request.longest_episode)
            played = evaluation.play(runner, request.episodes, advance, rng)
        return played, self._patience.count_cut(played)
