"""`distrl eval`: plays an exported policy in stock gymnasium."""

import contextlib
import dataclasses
import statistics

import numpy as np

from distrl.core.errors import FatalError
from distrl.core.randomness import Purpose, generator
from distrl.envs import loading
from distrl.launch import runtime
from distrl.monitoring import console
from distrl.policies.export import LoadedPolicy
from distrl.roles import evaluation
from distrl.roles.episodes import Episodes
from distrl.roles.watchdog import Watchdog
from distrl.storage import records
from distrl.storage.files import open_folder


def play(
    stack: contextlib.ExitStack, root_dir: str, policy_name: str, count: int, seed: int
) -> None:
    folder = open_folder(root_dir)
    run = records.load_run(folder)
    if run is None:
        raise FatalError(f"There is no run in {folder.root}.")
    if policy_name == "best" and not records.read_lines(folder, records.EVALUATIONS):
        raise FatalError("There is no best policy: this run has had no evaluation.")
    runtime.use_threads(1)
    policy = LoadedPolicy(folder, records.EXPORTS[policy_name])
    env = run.config.env.for_evaluation()
    task = evaluation.with_an_end(loading.load(env, stock=True))
    task = dataclasses.replace(task, soft_horizon=env.soft_horizon)
    rng = generator(seed, Purpose.EVALUATION)
    watchdog = Watchdog(task.name, run.config.step_timeout_secs)
    indices = range(min(count, evaluation.MAX_PARALLEL_ENVS))
    reward, first = np.zeros(len(indices)), np.ones(len(indices), bool)

    def advance() -> None:
        action = policy(task.spaces.observation.unflatten(episodes.observation), reward, first)
        step = episodes.step(task.spaces.action.flatten(action), rng)
        reward[:], first[:] = step.reward, step.terminated | step.truncated

    with (
        watchdog.watching(),
        contextlib.closing(Episodes(task, indices, watchdog.tick)) as episodes,
    ):
        played = evaluation.play(episodes, count, advance, rng).episodes
    returns = [episode.total_reward for episode in played]
    console.say(
        f"{task.name}, {policy_name} policy, {count} episode{'s' * (count > 1)}: mean return "
        f"{statistics.fmean(returns):.1f} (std {statistics.pstdev(returns):.1f}, min "
        f"{min(returns):.1f}, max {max(returns):.1f}), mean length "
        f"{statistics.fmean(episode.length for episode in played):.1f}"
    )
