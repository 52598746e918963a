"""`distrl eval`: plays an exported policy in stock gymnasium."""

import contextlib
import copy
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from distrl.acting import evaluation, recording
from distrl.acting.env_runner import EnvRunner
from distrl.config import settings
from distrl.config.env_config import EnvConfig
from distrl.core.environment import Task
from distrl.core.randomness import Purpose, generator
from distrl.core.spaces import Space
from distrl.envs import loading
from distrl.errors import FatalError
from distrl.export import saved
from distrl.launch import runtime
from distrl.monitoring import console
from distrl.storage import records, trust
from distrl.storage.destination import Destination
from distrl.storage.files import Folder, open_folder
from distrl.system.watchdog import Watchdog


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
    env_name: str | None,
) -> None:
    """Plays `count` episodes and prints their mean return. Records more episodes to `video`."""
    folder = open_folder(root_dir)
    run = records.load_run(folder)
    if run is None:
        raise FatalError(f"There is no run in {folder.root}.")
    env = settings.from_saved(
        EnvConfig, run.settings | ({"env_name": env_name} if env_name else {})
    )
    source, given = folder.path(records.CONFIG), ["env_name"] if env_name else []
    trust.require_named(settings.values_of(env), given, source)
    trust.remember(settings.values_of(env))
    runtime.use_threads(1)
    policy = saved.LoadedPolicy(folder, saved.locate(folder, policy_name))
    env = copy.replace(env.for_evaluation(), eval_env_kwargs=eval_env_kwargs)
    env = env.for_evaluation()
    if video:
        destination = Destination(video, "mp4", "--video")
        with recording.requiring_render(env.env_name):
            filmed = _load(env, render=True)
    endless = _load(env)
    task = evaluation.with_time_limit(endless)
    for ours, theirs in [
        (policy.observation, task.spaces.observation),
        (policy.action, task.spaces.action),
    ]:
        if _shapes(ours) != _shapes(theirs):
            raise FatalError(
                f"The policy is for shapes {_shapes(ours)}, "
                f"and {task.name} now has {_shapes(theirs)}."
            )
    watchdog = Watchdog(task.name, run.settings["step_timeout_secs"])

    rng = generator(seed, Purpose.EVALUATION)
    indices = range(min(count, evaluation.MAX_PARALLEL_ENVS))
    act, patience = _actor(policy, len(indices), rng), evaluation.GrowingLimit(endless)

    def advance() -> None:
        patience.update()
        act(episodes)

    with (
        watchdog.watching(),
        contextlib.closing(EnvRunner(task, indices, watchdog.tick)) as episodes,
    ):
        patience.begin(episodes, _length_in_training(folder))
        stats = evaluation.play(episodes, count, advance, rng)
    played = stats.without_diverged().episodes
    if not played:
        raise FatalError(f"The simulation of {task.name} diverged in every episode.")
    returns = [episode.total_reward for episode in played]
    figures = statistics.fmean(returns), statistics.pstdev(returns), min(returns), max(returns)
    mean, spread, least, most = (console.figure(x, 2).replace(",", "") for x in figures)
    console.say(
        f"{task.name}, {policy_name} policy at {policy.clock:,} steps, "
        f"{_episodes(len(played))}: mean return "
        f"{mean} (std {spread}, min {least}, max {most}), mean length "
        f"{statistics.fmean(episode.length for episode in played):.1f}"
    )
    if diverged := count - len(played):
        console.say(f"In {diverged} more the simulation diverged, so they are left out.")
    if unended := patience.count_cut(stats):
        console.say(f"{unended} of them had not ended. {evaluation.ADVICE_ON_ENDLESS}")

    if video:
        console.say(f"Recording {_episodes(video_episodes)} (--video_episodes).")
        rng = generator(seed, Purpose.EVALUATION)
        act = _actor(policy, 1, rng)
        film = recording.record(filmed, 0, video_episodes, video_secs, act, rng, watchdog)
        destination.write(film.mp4)
        mean = console.figure(statistics.fmean(each.total_reward for each in film.episodes))
        cut = f", cut at {video_secs:g} s (--video_secs)" if film.cut else ""
        console.say(f"Wrote {destination.path}: mean return {mean}{cut}.")


def _load(env: EnvConfig, render: bool = False) -> Task:
    """Loads the stock environment with observations in their own dtype, as an export takes them."""
    task = loading.load(env, stock=True, render=render)
    return copy.replace(task, soft_horizon=env.soft_horizon, keeps_precision=True)


def _length_in_training(folder: Folder) -> int:
    """Returns the highest mean episode length, in steps, that the run logged in training."""
    lengths = (x.get("train_episode_length") for x in records.iter_lines(folder, records.METRICS))
    return int(max(filter(None, lengths), default=0))


def _shapes(space: Space) -> Any:
    return space.unflatten(leaf.shape for leaf in space.leaves)


def _actor(
    policy: saved.LoadedPolicy, num_envs: int, rng: np.random.Generator
) -> Callable[[EnvRunner], None]:
    """Returns a function that steps each environment once with `policy`, from new episodes."""
    reward, first = np.zeros(num_envs), np.ones(num_envs, bool)
    policy.forget()

    def act(episodes: EnvRunner) -> None:
        action = policy(policy.observation.unflatten(episodes.observation), reward, first)
        step = episodes.step(policy.action.flatten(action), rng)
        reward[:], first[:] = step.reward, step.terminated | step.truncated

    return act


def _episodes(count: int) -> str:
    return f"{count} episode{'s' * (count > 1)}"
