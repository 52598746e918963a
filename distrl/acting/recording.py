"""Records episodes as video, in an environment separate from those that are scored."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from distrl.acting import evaluation
from distrl.acting.env_runner import EnvRunner, Episode
from distrl.core.environment import Task
from distrl.errors import FatalError
from distrl.monitoring.video import Video
from distrl.system.watchdog import Watchdog

_USUAL_FRAMES_PER_SEC = 30  # Rendering is slow, so tasks with a higher rate skip frames.


class Recording(NamedTuple):
    """An encoded video and the episodes that it shows."""

    mp4: bytes
    episodes: list[Episode]
    cut: bool  # Whether an episode was cut at the video's time limit.


@contextlib.contextmanager
def requiring_render(env_name: str) -> Iterator[None]:
    """Turns a `NotImplementedError`, as Gymnasium's default `render` raises, into a clear error.

    Use it around the loading of a task that is to be recorded.
    """
    try:
        yield
    except NotImplementedError:
        raise FatalError(f"{env_name} does not implement render(), which video needs.") from None


def record(
    task: Task,
    index: int,
    count: int,
    max_secs: float,
    act: Callable[[EnvRunner], object],
    rng: np.random.Generator,
    watchdog: Watchdog,
    state_spec: Iterable[Any] = (),
) -> Recording:
    """Plays `count` episodes in a new environment with the given `index`, and returns the video.

    `act` must take one step. Each episode is cut after `max_secs` seconds of video, which plays at
    the task's own speed even if frames are skipped. `rng` seeds the resets, and `state_spec`
    describes the policy's recurrent state.
    """
    stride = max(int(task.frames_per_sec // _USUAL_FRAMES_PER_SEC), 1)
    task = evaluation.with_time_limit(task)
    own_limit = task.max_episode_steps or 0
    limit = min(own_limit, max(round(max_secs * task.frames_per_sec), 1))
    task, steps = copy.replace(task, max_episode_steps=limit), itertools.count()

    def advance() -> None:
        if next(steps) % stride == 0:
            video.add(runner.render())
            watchdog.tick()
        act(runner)

    with contextlib.closing(Video(task.frames_per_sec / stride)) as video:
        with (
            watchdog.watching(),
            contextlib.closing(
                EnvRunner(task, range(index, index + 1), watchdog.tick, state_spec)
            ) as runner,
        ):
            played = evaluation.play(runner, count, advance, rng).episodes
        cut = limit < own_limit and any(episode.length == limit for episode in played)
        return Recording(video.finish(), played, cut)
