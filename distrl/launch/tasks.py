"""Loads a run's task and applies the run's settings, such as frame stacking and reward clipping."""

import copy
from collections.abc import Mapping
from typing import Any, NoReturn

from distrl.acting.recording import requiring_render
from distrl.config.config import Config
from distrl.core.environment import Task
from distrl.core.spaces import Discrete, Spaces
from distrl.envs import loading
from distrl.networks.encoder import image_axes, image_shape
from distrl.system.watchdog import Watchdog


def load(
    config: Config,
    readings: Mapping[str, Any] | None = None,
    *,
    evaluation: bool = False,
    render: bool = False,
    free: range | None = None,
) -> tuple[Task, Watchdog]:
    """Returns the run's task, and a watchdog that detects hangs in its environments.

    `readings` is the input scaling to set on its spaces. `evaluation` applies --eval_env_kwargs,
    and `render` prepares for video. `free` holds the environment indices that no other process has
    open, by default all the training ones.
    """
    env = config.env.for_evaluation() if evaluation else config.env
    watchdog = Watchdog(env.env_name, config.step_timeout_secs)
    loading.resolve(env.env_name)  # Importing a simulator may rightly take longer than a step.
    with watchdog.watching():
        task = loading.load(env, render=render, free=free or range(config.num_envs))
    return _with_settings(config, with_readings(task, readings or {})), watchdog


def for_video(
    config: Config, readings: Mapping[str, Any], free: range | None = None
) -> Task | None:
    """Returns the task that --eval_video records, or None if that flag is off.

    `readings` is the input scaling, and `free` the environment indices that may be opened. Raises
    FatalError if the environment cannot render.
    """
    if not config.eval_video:
        return None
    with requiring_render(config.env.env_name):
        return load(config, readings, evaluation=True, render=True, free=free)[0]


def from_spaces(config: Config, spaces: Spaces, frame_stack: int = 1) -> Task:
    """Returns a task that has `spaces` to build networks for, but cannot create environments.

    `frame_stack` is the number of stacked observations, unless `config` sets one.
    """

    def make(*_: object) -> NoReturn:
        raise TypeError("This task is only a description.")

    task = Task(config.env.env_name, spaces, "its own code", make, frame_stack=frame_stack)
    return _with_settings(config, task)


def with_readings(task: Task, readings: Mapping[str, Any]) -> Task:
    """Returns a copy of `task` whose spaces scale their values by `readings`.

    `readings` maps an observation's or action's name to a `core.spaces.Reading`.
    """
    return copy.replace(task, spaces=task.spaces.with_readings(readings))


def describe_reading(task: Task, config: Config) -> str:
    """Returns a sentence that says how the networks encode each part of the observation."""
    space, parts = task.spaces.observation, []
    for index, (name, leaf) in enumerate(
        zip(space.names("observation"), space.leaves, strict=True)
    ):
        if index == task.spaces.mask:
            how = "the action mask"
        elif isinstance(leaf, Discrete):
            how = f"{_counted(leaf.size, 'choice')}, one-hot"
        elif sides := image_axes(leaf, config.model.network):
            height, width, channels = image_shape(leaf, sides)
            how = f"an image of {height} x {width} pixels and {_counted(channels, 'channel')}"
            how += "" if config.model.torso else ", for a CNN"
        else:
            how = f"{_counted(leaf.size, 'number')}, normalized"
            how += " (--network=cnn would make it an image)" * (len(leaf.shape) in (2, 3, 4))
        parts.append(f"{name} as {how}")
    return f"Reading {'; '.join(parts)}."


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _with_settings(config: Config, task: Task) -> Task:
    env, model = config.env, config.model
    return copy.replace(
        task,
        spaces=copy.replace(
            task.spaces,
            previous_action=model.use_previous_action,
            previous_reward=model.use_previous_reward,
        ),
        soft_horizon=env.soft_horizon,
        frame_stack=model.frame_stack or task.frame_stack,
        reward_clip=task.reward_clip if env.reward_clip is None else env.reward_clip,
    )
