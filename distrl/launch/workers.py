"""Builds and runs actors and evaluators, from the settings in the learner's announcement."""

import contextlib
import os
import queue
import socket
import uuid

import numpy as np

from distrl.acting import evaluation
from distrl.algorithms import resolve
from distrl.cluster import messaging, protocol
from distrl.cluster.protocol import EvalRequest, Order, RunAnnouncement, Weights, WorkerMessage
from distrl.cluster.worker_session import WorkerSession
from distrl.config.cluster_config import ClusterConfig
from distrl.envs import loading
from distrl.launch import building, runtime, tasks
from distrl.monitoring import logs
from distrl.replay.connection import connect
from distrl.storage import records
from distrl.storage.files import Folder, open_folder
from distrl.system import threads
from distrl.workers.actor import Actor
from distrl.workers.evaluator import Abandoned, Evaluator


def actor(
    stack: contextlib.ExitStack, cluster: ClusterConfig, root_dir: str | None, name: str = ""
) -> None:
    """Runs an actor, which collects rounds for each learner in turn until the run ends.

    Only a supervisor passes `name`. An actor that was started by hand makes up a unique one. It
    logs to the run folder `root_dir`, if given. `stack` collects the cleanup to run at exit.
    """
    own_name = name or _unique_name("actor")
    if root_dir:
        stack.enter_context(logs.log_to(open_folder(root_dir), own_name))
    session = _open_session(stack, cluster, "actor", own_name)
    worker, settings = None, None
    for run in session.learners(supervised=bool(name)):
        config = resolve.from_dict(run.config)
        if (run.config, run.readings) != settings:
            worker, settings = None, (run.config, run.readings)
        if not (worker or loading.takes_index(config.env)):
            worker = _make_actor(session, run, free=None)
        weights: list[tuple[WorkerMessage, bytes]] = []
        for message, payload in session.messages(run):
            # The first order tells the actor which environment indices it may open.
            if not worker and isinstance(message, Order):
                first = message.shard * config.shard_size
                worker = _make_actor(session, run, range(first, first + config.shard_size))
                for waiting in weights:
                    worker.handle(*waiting)
            if worker:
                worker.handle(message, payload)
            elif isinstance(message, Weights):
                weights = [(message, payload)]
        if worker:
            worker.close()  # The next learner may give this actor's shards to other actors.


def evaluator(
    stack: contextlib.ExitStack, cluster: ClusterConfig, root_dir: str | None, name: str = ""
) -> None:
    """Runs an evaluator, which answers each learner's evaluation requests until the run ends.

    Requests that only export a policy are handled in a second thread, so they never wait for
    episodes. `root_dir` is the run folder on this host, or None to use the learner's path. Only a
    supervisor passes the worker's `name`. `stack` collects the cleanup to run at exit.
    """
    session = _open_session(stack, cluster, "evaluator", name or _unique_name("evaluator"))
    exports: queue.SimpleQueue[tuple[Evaluator, EvalRequest, bytes]] = queue.SimpleQueue()

    def answer(worker: Evaluator, eval_request: EvalRequest, weights: bytes) -> None:
        with contextlib.suppress(Abandoned):
            messaging.send(
                session.connection, protocol.REPORTS_TABLE, worker.handle(eval_request, weights)
            )

    def export_for_ever() -> None:
        while True:
            answer(*exports.get())

    def intercept(message: WorkerMessage, weights: bytes) -> bool:
        if worker and isinstance(message, EvalRequest) and not message.episodes:
            exports.put((worker, message, weights))
            return True
        return False

    threads.start(export_for_ever)
    session.intercept = intercept
    worker, settings = None, None
    for run in session.learners(supervised=bool(name)):
        if not worker or (run.config, run.readings, run.root_dir) != settings:
            folder = _folder_of(run, root_dir, session)
            stack.enter_context(logs.log_to(folder, "evaluator"))
            worker = make_evaluator(run, folder, session)
            worker.is_unwanted = lambda: session.is_outdated
            settings = (run.config, run.readings, run.root_dir)
        for message, weights in session.messages(run):
            if isinstance(message, EvalRequest):
                answer(worker, message, weights)
        worker.close()


def make_evaluator(
    run: RunAnnouncement, folder: Folder, session: WorkerSession | None
) -> Evaluator:
    """Returns an evaluator for the announced `run`, which exports into the run folder `folder`.

    `session` is the worker's link to the run, or None if the learner itself evaluates.
    """
    config = resolve.from_dict(run.config)
    free = evaluation.indices_of(config)
    task, watchdog = tasks.load(config, run.readings, evaluation=True, free=free)
    if session:
        session.require_spaces(run, task.spaces)
    algorithm, filmed = building.build(config, task), tasks.for_video(config, run.readings, free)
    return Evaluator(task, algorithm, folder, watchdog, run.run_id, filmed)


def _make_actor(session: WorkerSession, run: RunAnnouncement, free: range | None) -> Actor:
    config = resolve.from_dict(run.config)
    task, watchdog = tasks.load(config, run.readings, free=free)
    session.require_spaces(run, task.spaces)
    policy = building.build(config, task).policy
    return Actor(config, task, policy, session.connection, watchdog)


def _folder_of(run: RunAnnouncement, root_dir: str | None, session: WorkerSession) -> Folder:
    """Returns the run folder on this host, or raises if it does not hold the announced run.

    `root_dir` is its path, or None to use the path that the learner announced.
    """
    folder = open_folder(root_dir or run.root_dir)
    if (records.read_json(folder, records.CONFIG) or {}).get("run_id") != run.run_id:
        raise session.refuse(
            f"{folder.root} does not hold the learner's run, {run.run_id}. Give --root_dir the "
            f"path that the learner's {run.root_dir} has on this host."
        )
    return folder


def _open_session(
    stack: contextlib.ExitStack, cluster: ClusterConfig, role: str, name: str
) -> WorkerSession:
    runtime.use_threads(1)
    np.random.seed()  # A forked process would otherwise share its siblings' global generator.
    connection = stack.enter_context(connect(cluster))
    platform, timeout_secs = runtime.describe_platform(), cluster.connect_timeout_secs
    return stack.enter_context(WorkerSession(connection, role, name, platform, timeout_secs))


def _unique_name(role: str) -> str:
    return f"{role}-{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:4]}"
