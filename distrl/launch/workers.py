"""Builds and runs the roles that take their settings from the learner."""

import contextlib
import copy
import os
import socket
import uuid

import numpy as np

from distrl import algorithms
from distrl.core import protocol
from distrl.core.config import Config
from distrl.core.environment import Task
from distrl.core.errors import FatalError
from distrl.core.network_config import NetworkConfig
from distrl.envs import loading
from distrl.launch import runtime
from distrl.monitoring import logs
from distrl.replay.connection import connect
from distrl.roles.actor import Actor
from distrl.roles.evaluator import Evaluator
from distrl.roles.membership import Membership
from distrl.roles.recording import requiring_render
from distrl.roles.watchdog import Watchdog
from distrl.storage import records
from distrl.storage.files import Folder, open_folder


def actor(
    stack: contextlib.ExitStack, network: NetworkConfig, root_dir: str | None, name: str = ""
) -> None:
    name = name or _unique_name("actor")
    if root_dir:
        stack.enter_context(logs.log_to(open_folder(root_dir), name))
    membership = _enter(stack, network, "actor", name)
    run = membership.bulletin
    config = Config.from_dict(run.config)
    task, watchdog = load_task(config)
    worker = Actor(
        config, task, algorithms.build(config, task).policy, membership.connection, watchdog
    )
    for mail, payload in membership.join(run, task.spaces, worker.close):
        watchdog.timeout_secs = membership.bulletin.config["step_timeout_secs"]
        worker.handle(mail, payload)


def evaluator(
    stack: contextlib.ExitStack, network: NetworkConfig, root_dir: str | None, name: str = ""
) -> None:
    membership = _enter(stack, network, "evaluator", name or _unique_name("evaluator"))
    run = membership.bulletin
    folder = open_folder(root_dir or run.root_dir)
    if not root_dir and records.CONFIG not in folder.names_in(""):
        raise FatalError(f"The learner's {run.root_dir} is not on this host. Give --root_dir.")
    stack.enter_context(logs.log_to(folder, "evaluator"))
    config = Config.from_dict(run.config)
    task, watchdog = load_task(config, evaluation=True)
    worker = make_evaluator(config, task, folder, watchdog)
    for mail, weights in membership.join(run, task.spaces, worker.close):
        if isinstance(mail, protocol.Review):
            membership.connection.send(protocol.REPORTS_TABLE, worker.review(mail, weights))


def load_task(
    config: Config, *, evaluation: bool = False, render: bool = False
) -> tuple[Task, Watchdog]:
    """The task, with the settings that change how it is played."""
    env, model = config.env.for_evaluation() if evaluation else config.env, config.model
    watchdog = Watchdog(env.env_name, config.step_timeout_secs)
    loading.resolve(env.env_name)  # Importing a simulator may rightly take longer than a step.
    with watchdog.watching():
        task = loading.load(env, render=render)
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
    ), watchdog


def filmed_task(config: Config) -> Task | None:
    """The task of --eval_video. One that cannot render is refused."""
    if not config.eval_video:
        return None
    with requiring_render(config.env.env_name):
        return load_task(config, evaluation=True, render=True)[0]


def make_evaluator(config: Config, task: Task, folder: Folder, watchdog: Watchdog) -> Evaluator:
    algorithm = algorithms.build(config, task)
    return Evaluator(config, task, algorithm, folder, watchdog, filmed_task(config))


def _enter(stack: contextlib.ExitStack, network: NetworkConfig, role: str, name: str) -> Membership:
    runtime.use_threads(1)
    np.random.seed()  # A forked process would otherwise share its siblings' global generator.
    connection = stack.enter_context(connect(network))
    platform, timeout_secs = runtime.describe_platform(), network.connect_timeout_secs
    return stack.enter_context(Membership(connection, role, name, platform, timeout_secs))


def _unique_name(role: str) -> str:
    return f"{role}-{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:4]}"
