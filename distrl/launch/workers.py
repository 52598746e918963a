"""Builds and runs the roles that take their settings from the learner."""

import contextlib
import os
import queue
import socket
import uuid

import numpy as np

from distrl import algorithms
from distrl.core import protocol, threads
from distrl.core.config import Config
from distrl.core.network_config import NetworkConfig
from distrl.core.protocol import Bulletin, Mail, Order, Review, Weights
from distrl.envs import loading
from distrl.launch import runtime, tasks
from distrl.monitoring import logs
from distrl.replay.connection import connect
from distrl.roles import evaluation
from distrl.roles.actor import Actor
from distrl.roles.evaluator import Abandoned, Evaluator
from distrl.roles.membership import Membership
from distrl.storage import records
from distrl.storage.files import Folder, open_folder


def actor(
    stack: contextlib.ExitStack, network: NetworkConfig, root_dir: str | None, name: str = ""
) -> None:
    """Only a supervisor gives a `name`."""
    own_name = name or _unique_name("actor")
    if root_dir:
        stack.enter_context(logs.log_to(open_folder(root_dir), own_name))
    membership = _enter(stack, network, "actor", own_name)
    worker, settings = None, None
    for run in membership.learners(supervised=bool(name)):
        config = Config.from_dict(run.config)
        if (run.config, run.readings) != settings:
            worker, settings = None, (run.config, run.readings)
        if not (worker or loading.takes_index(config.env)):
            worker = _make_actor(membership, run, free=None)
        weights: list[tuple[Mail, bytes]] = []
        for mail, payload in membership.mail(run):
            if not worker and isinstance(mail, Order):  # Now it knows which indices are its own.
                first = mail.shard * config.shard_size
                worker = _make_actor(membership, run, range(first, first + config.shard_size))
                for waiting in weights:
                    worker.handle(*waiting)
            if worker:
                worker.handle(mail, payload)
            elif isinstance(mail, Weights):
                weights = [(mail, payload)]
        if worker:
            worker.close()  # The next learner may give its shards to others.


def evaluator(
    stack: contextlib.ExitStack, network: NetworkConfig, root_dir: str | None, name: str = ""
) -> None:
    """Only a supervisor gives a `name`."""
    membership = _enter(stack, network, "evaluator", name or _unique_name("evaluator"))
    exports: queue.SimpleQueue[tuple[Evaluator, Review, bytes]] = queue.SimpleQueue()

    def answer(worker: Evaluator, review: Review, weights: bytes) -> None:
        with contextlib.suppress(Abandoned):
            membership.connection.send(protocol.REPORTS_TABLE, worker.review(review, weights))

    def export_for_ever() -> None:
        while True:
            answer(*exports.get())

    def intercept(mail: Mail, weights: bytes) -> bool:
        if worker and isinstance(mail, Review) and not mail.episodes:
            exports.put((worker, mail, weights))
            return True
        return False

    threads.start(export_for_ever)
    membership.intercept = intercept
    worker, settings = None, None
    for run in membership.learners(supervised=bool(name)):
        if not worker or (run.config, run.readings, run.root_dir) != settings:
            folder = _folder_of(run, root_dir, membership)
            stack.enter_context(logs.log_to(folder, "evaluator"))
            worker = make_evaluator(run, folder, membership)
            worker.is_unwanted = lambda: membership.is_outdated
            settings = (run.config, run.readings, run.root_dir)
        for mail, weights in membership.mail(run):
            if isinstance(mail, Review):
                answer(worker, mail, weights)
        worker.close()


def make_evaluator(run: Bulletin, folder: Folder, membership: Membership | None) -> Evaluator:
    config = Config.from_dict(run.config)
    free = evaluation.indices_of(config)
    task, watchdog = tasks.load(config, run.readings, evaluation=True, free=free)
    if membership:
        membership.require_spaces(run, task.spaces)
    algorithm, filmed = algorithms.build(config, task), tasks.filmed(config, run.readings, free)
    return Evaluator(task, algorithm, folder, watchdog, run.run_id, filmed)


def _make_actor(membership: Membership, run: Bulletin, free: range | None) -> Actor:
    config = Config.from_dict(run.config)
    task, watchdog = tasks.load(config, run.readings, free=free)
    membership.require_spaces(run, task.spaces)
    policy = algorithms.build(config, task).policy
    return Actor(config, task, policy, membership.connection, watchdog)


def _folder_of(run: Bulletin, root_dir: str | None, membership: Membership) -> Folder:
    """The evaluator's view of the run folder. It writes nothing to one that holds another run."""
    folder = open_folder(root_dir or run.root_dir)
    if (records.read_json(folder, records.CONFIG) or {}).get("run_id") != run.run_id:
        raise membership.refuse(
            f"{folder.root} does not hold the learner's run, {run.run_id}. Give --root_dir the "
            f"path that the learner's {run.root_dir} has on this host."
        )
    return folder


def _enter(stack: contextlib.ExitStack, network: NetworkConfig, role: str, name: str) -> Membership:
    runtime.use_threads(1)
    np.random.seed()  # A forked process would otherwise share its siblings' global generator.
    connection = stack.enter_context(connect(network))
    platform, timeout_secs = runtime.describe_platform(), network.connect_timeout_secs
    return stack.enter_context(Membership(connection, role, name, platform, timeout_secs))


def _unique_name(role: str) -> str:
    return f"{role}-{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:4]}"
