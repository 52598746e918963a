"""The real server and the learner's real data path, fed by actors that simulate nothing.

Each round the learner receives and joins every shard's sequence, merges the normalizer's
statistics and sends new weights to every actor. Only the gradient steps are left out.
"""

import contextlib
import copy
import functools
import json
import multiprocessing
import os
import pathlib
import tempfile
import time
import types

import numpy as np
import psutil

from distrl.algorithms import resolve
from distrl.cluster import protocol
from distrl.cluster.replay_spec import item_columns, queues
from distrl.config.cluster_config import ClusterConfig
from distrl.core.rollout_summary import RolloutSummary
from distrl.core.sequence_batch import SequenceBatch, empty_sequence
from distrl.core.spaces import ActionSpace, Box, Space, Spaces
from distrl.core.train_state import TrainState
from distrl.launch import replay, runtime
from distrl.monitoring import logs
from distrl.ops.moments import Moments
from distrl.replay.security import ports
from distrl.system.child import Role
from distrl.system.supervisor import Supervisor

ACTORS = 8
WEIGHT_BYTES = {"small": 24_000, "10 MB": 10_000_000}
# HalfCheetah's.
SPACES = Spaces(Space(Box(-np.ones(17), np.ones(17))), ActionSpace(Box(-np.ones(6), np.ones(6))))
CONFIG = resolve.from_dict({"num_envs": 16 * ACTORS, "num_iterations": 10**9, "policy_lag": 1})
TABLES = queues(CONFIG)
_WARM_UP_SECS, _MEASURE_SECS = 2, 8


def measure() -> dict:
    results = {}
    for label, size in WEIGHT_BYTES.items():
        with tempfile.TemporaryDirectory(prefix="distrl-") as folder:
            output = pathlib.Path(folder, "result.json")
            process = multiprocessing.get_context("fork").Process(target=_run, args=(size, output))
            process.start()
            process.join(120)
            process.kill()
            results[label] = json.loads(output.read_text())
    return {"synthetic_actors": ACTORS, "weights": results}


def _run(weight_bytes: int, output: pathlib.Path) -> None:
    runtime.prepare()
    runtime.hide_accelerators()
    logs.show_only_warnings()
    serving = ClusterConfig(reverb_port=ports.pick_free())
    joining = ClusterConfig(replay_buffer_server_address=serving.address)
    roles = [
        Role("learner", functools.partial(_learner, joining, weight_bytes, output)),
        Role("replay", lambda stack: replay.replay(stack, serving, None, TABLES)),
        *(Role(f"actor-{i}", functools.partial(_actor, joining)) for i in range(ACTORS)),
    ]
    supervisor = Supervisor(lambda: roles[:1], roles[1:], "intake", 60, progress=int)
    supervisor.run(load_tensorflow=lambda: runtime.load("distrl.launch.learner"))


def _sequence() -> SequenceBatch:
    """Random where a real one is, so that it compresses no better."""
    sequence, rng = empty_sequence(SPACES, (), 64, 16), np.random.default_rng(0)
    for column in (*sequence.observation, sequence.action, sequence.log_prob, sequence.reward):
        column[:] = rng.normal(size=column.shape)
    return sequence


def _actor(network: ClusterConfig, stack: contextlib.ExitStack) -> None:
    from distrl.cluster.worker_session import WorkerSession
    from distrl.replay.connection import connect

    connection = stack.enter_context(connect(network))
    member = stack.enter_context(WorkerSession(connection, "actor", str(os.getpid()), "", 60))
    state = {"physics": np.random.default_rng(0).normal(size=(16, 100))}
    columns, items = _sequence().columns(), item_columns(_sequence(), normalized=[0])
    for message, _ in member.messages(next(member.learners(supervised=True))):
        if isinstance(message, protocol.Order):
            key = protocol.OrderKey(message.recipient, message.shard, message.round).encode()
            outcome = RolloutSummary(state, np.empty((0, 4)), {}, {}, True).encode()
            connection.write("sequences", columns | {"key": key, "outcome": outcome}, items)


def _learner(
    network: ClusterConfig, weight_bytes: int, output: pathlib.Path, stack: contextlib.ExitStack
) -> None:
    from distrl.cluster.worker_registry import WorkerRegistry
    from distrl.learner.sources.actors import ActorSource
    from distrl.learner.sources.rounds import Rounds
    from distrl.replay.connection import connect

    weights = {"weights": np.random.default_rng(0).random(weight_bytes // 4, np.float32)}
    moments = Moments.empty((17,))
    state = TrainState({}, {0: weights}, [{}] * ACTORS, moments, np.empty((0, 3)), {}, {}, "")
    connection = stack.enter_context(connect(network))
    announcement = protocol.RunAnnouncement(
        "intake", CONFIG.to_dict(), "", str(SPACES), list(TABLES), {}
    )
    registry = stack.enter_context(WorkerRegistry(connection, announcement))
    algorithm = types.SimpleNamespace(
        config=CONFIG,
        policy=types.SimpleNamespace(normalized=(0,)),
        exploration=lambda *_: (0, 1),
        empty_round=lambda _, num_envs=CONFIG.num_envs: empty_sequence(SPACES, (), 64, num_envs),
    )
    task = types.SimpleNamespace(spaces=SPACES)
    source = ActorSource(algorithm, task, state, connection, registry, 60, ACTORS)
    rounds = Rounds(source)

    def take_in(secs: float) -> tuple[int, float]:
        nonlocal state
        started, env_steps = time.monotonic(), 0
        while time.monotonic() - started < secs:
            data, version = rounds.after(state), state.iteration + 1
            functools.reduce(Moments.merge, data.observations, moments)
            state = copy.replace(state, iteration=version, policies={version: weights})
            source.publish(state)
            env_steps += data.env_steps
        return env_steps, time.monotonic() - started

    def cpu_secs() -> np.ndarray:
        children = psutil.Process().parent().children()
        role = next(child for child in children if "distrl replay" in " ".join(child.cmdline()))
        (server,) = role.children()
        return np.array([sum(each.cpu_times()[:2]) for each in (psutil.Process(), server)])

    take_in(1e-3)  # Waits for the actors.
    take_in(_WARM_UP_SECS)
    before = cpu_secs()
    env_steps, secs = take_in(_MEASURE_SECS)
    learner_cores, replay_cores = ((cpu_secs() - before) / secs).round(2)
    rate = round(env_steps / secs)
    result = {
        "env_steps_per_sec": rate,
        "learner_cores": learner_cores,
        "replay_cores": replay_cores,
    }
    output.write_text(json.dumps(result))
