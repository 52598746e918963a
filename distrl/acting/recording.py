"""Films episodes, in an environment apart from those that are scored."""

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

_USUAL_FRAMES_PER_SEC = 30  # Rendering is slow, so quicker tasks skip steps and keep their pace.


class Recording(NamedTuple):
    mp4: bytes
    episodes: list[Episode]
    cut: bool  # Whether an episode outlasted its time.


@contextlib.contextmanager
def requiring_render(env_name: str) -> Iterator[None]:
    """For loading a task to film. Gymnasium's own `render` only raises."""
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
    """`act` takes one step in the environment `index`. `max_secs` is of video, per episode."""
    stride = max(int(task.frames_per_sec // _USUAL_FRAMES_PER_SEC), 1)
    own_limit = evaluation.with_an_end(task).max_episode_steps or 0
    limit = min(own_limit, max(round(max_secs * task.frames_per_sec), 1))
    task, steps = copy.replace(task, max_episode_steps=limit), itertools.count()

    def advance() -> None:
        if next(steps) % stride == 0:
            video.add(episodes.render())
            watchdog.tick()
        act(episodes)

    with contextlib.closing(Video(task.frames_per_sec / stride)) as video:
        with (
            watchdog.watching(),
            contextlib.closing(
                EnvRunner(task, range(index, index + 1), watchdog.tick, state_spec)
            ) as episodes,
        ):
            played = evaluation.play(episodes, count, advance, rng).episodes
        cut = limit < own_limit and any(episode.length == limit for episode in played)
        return Recording(video.finish(), played, cut)
