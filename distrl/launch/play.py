"""`distrl eval`: plays an exported policy in stock gymnasium."""

import contextlib
import copy
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from distrl.core.env_config import EnvConfig
from distrl.core.environment import Task
from distrl.core.errors import FatalError
from distrl.core.randomness import Purpose, generator
from distrl.core.spaces import Space
from distrl.envs import loading
from distrl.launch import runtime
from distrl.monitoring import console
from distrl.policies import saved
from distrl.roles import evaluation, recording
from distrl.roles.episodes import Episodes
from distrl.roles.watchdog import Watchdog
from distrl.storage import records
from distrl.storage.destination import Destination
from distrl.storage.files import open_folder


def play(
    _: contextlib.ExitStack,
    root_dir: str,
    policy_name: str,
    count: int,
    seed: int,
    video: str | None,
    video_episodes: int,
    video_secs: float,
    eval_env_kwargs: dict[str, Any] | None,
) -> None:
    folder = open_folder(root_dir)
    run = records.load_run(folder)
    if run is None:
        raise FatalError(f"There is no run in {folder.root}.")
    runtime.use_threads(1)
    policy = saved.LoadedPolicy(folder, saved.locate(folder, policy_name))
    env = copy.replace(run.config.env.for_evaluation(), eval_env_kwargs=eval_env_kwargs)
    env = env.for_evaluation()
    if video:
        destination = Destination(video, "mp4", "--video")
        with recording.requiring_render(env.env_name):
            filmed = _load(env, render=True)
    task = evaluation.with_an_end(_load(env))
    for ours, theirs in [
        (policy.observation, task.spaces.observation),
        (policy.action, task.spaces.action),
    ]:
        if _shapes(ours) != _shapes(theirs):
            raise FatalError(
                f"The policy is for shapes {_shapes(ours)}, "
                f"and {task.name} now has {_shapes(theirs)}."
            )
    watchdog = Watchdog(task.name, run.config.step_timeout_secs)

    rng = generator(seed, Purpose.EVALUATION)
    indices = range(min(count, evaluation.MAX_PARALLEL_ENVS))
    act = _actor(policy, len(indices), rng)
    with (
        watchdog.watching(),
        contextlib.closing(Episodes(task, indices, watchdog.tick)) as episodes,
    ):
        played = evaluation.play(episodes, count, lambda: act(episodes), rng).episodes
    returns = [episode.total_reward for episode in played]
    console.say(
        f"{task.name}, {policy_name} policy at {policy.env_steps:,} steps, "
        f"{_episodes(count)}: mean return "
        f"{statistics.fmean(returns):.2f} (std {statistics.pstdev(returns):.2f}, min "
        f"{min(returns):.2f}, max {max(returns):.2f}), mean length "
        f"{statistics.fmean(episode.length for episode in played):.1f}"
    )

    if video:
        console.say(f"Recording {_episodes(video_episodes)} (--video_episodes).")
        rng = generator(seed, Purpose.EVALUATION)
        act = _actor(policy, 1, rng)
        film = recording.record(filmed, 0, video_episodes, video_secs, act, rng, watchdog)
        destination.write(film.mp4)
        mean = statistics.fmean(episode.total_reward for episode in film.episodes)
        cut = f", cut at {video_secs:g} s (--video_secs)" if film.cut else ""
        console.say(f"Wrote {destination.path}: mean return {mean:.1f}{cut}.")


def _load(env: EnvConfig, render: bool = False) -> Task:
    task = loading.load(env, stock=True, render=render)
    return copy.replace(task, soft_horizon=env.soft_horizon)


def _shapes(space: Space) -> Any:
    return space.unflatten(leaf.shape for leaf in space.leaves)


def _actor(
    policy: saved.LoadedPolicy, num_envs: int, rng: np.random.Generator
) -> Callable[[Episodes], None]:
    """A function that takes one step, in episodes that have yet to begin."""
    reward, first = np.zeros(num_envs), np.ones(num_envs, bool)
    policy.forget()

    def act(episodes: Episodes) -> None:
        action = policy(policy.observation.unflatten(episodes.observation), reward, first)
        step = episodes.step(policy.action.flatten(action), rng)
        reward[:], first[:] = step.reward, step.terminated | step.truncated

    return act


def _episodes(count: int) -> str:
    return f"{count} episode{'s' * (count > 1)}"
