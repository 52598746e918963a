"""Builds the learner from its settings and its run folder, and runs it."""

import contextlib
import copy
import functools
import time
from typing import Any

import tensorflow as tf

from distrl.algorithms import resolve
from distrl.algorithms.registry import ALGORITHMS
from distrl.algorithms.settings import presets
from distrl.cluster.learner_group import LearnerGroup
from distrl.cluster.protocol import EvalRequest, EvalResult, RunAnnouncement
from distrl.cluster.replay_spec import queues
from distrl.cluster.worker_registry import WorkerRegistry
from distrl.config import settings
from distrl.config.cluster_config import ClusterConfig
from distrl.config.config import Config
from distrl.core.algorithm import Algorithm
from distrl.core.environment import Task
from distrl.core.sequence_batch import empty_sequence
from distrl.core.source import Source
from distrl.core.train_state import TrainState
from distrl.errors import FatalError, Interrupted
from distrl.launch import building, memory, preflight, runtime, tasks, warm_start, workers
from distrl.launch.devices import Devices, open_devices
from distrl.launch.learner_task import task_of
from distrl.launch.preflight import Run
from distrl.learner import group
from distrl.learner.buffers.choice import buffer_for
from distrl.learner.callbacks import Callbacks
from distrl.learner.eval_scheduler import EvalScheduler, RequestHandler
from distrl.learner.learner import Learner
from distrl.learner.run_writer import RunWriter
from distrl.learner.sources.actors import ActorSource
from distrl.learner.trainer import Trainer
from distrl.monitoring import console, logs
from distrl.networks.layers import BEFORE_KERNEL
from distrl.ops.inline import host
from distrl.replay.connection import connect
from distrl.storage import checkpoints, records, results, torso_names
from distrl.storage.files import Folder, open_folder
from distrl.storage.lease import Lease
from distrl.storage.presence import Presence
from distrl.system import importing
from distrl.system.channel import Channel


def learner(
    stack: contextlib.ExitStack,
    cluster: ClusterConfig,
    root_dir: str,
    given: dict[str, Any],
    launched_at: float,
    expected_actors: int | None = None,
    to_callbacks: Channel | None = None,
    learners: LearnerGroup | None = None,
    own_server: str | None = None,
) -> None:
    """Starts or resumes the run in `root_dir`, trains until it ends, and writes its result.

    `given` holds the settings from the command line, and `launched_at` is the `time.monotonic()` of
    the launch. `expected_actors` counts the actors that were started along with the learner. With
    `learners`, this process is the chief of that group. `own_server` is the address of the replay
    server, if this process hosts it. `stack` collects the cleanup to run at exit, and
    `to_callbacks` leads to the user's callbacks, if any.
    """
    # Validate before writing to the folder, so that a user's mistake leaves no run behind.
    folder = open_folder(root_dir)
    run = preflight.resolve_run(folder, given)
    config = run.config
    devices = _open_devices(stack, config, learners)
    task, unrepeatable = task_of(folder, run)
    if devices.kind != "CPU":
        unrepeatable += (
            f"The learner ran on a {devices.kind}, where runs are not known to repeat.",
        )
    if learners:
        group.announce(learners, task.spaces, task.frame_stack)
    estimate = memory.Estimate(config, expected_actors)
    BEFORE_KERNEL.set(estimate.add_weights)
    algorithm = _build(config, task, devices, learners)
    policy = algorithm.policy
    estimate.add_data(empty_sequence(task.spaces, policy.state_spec, 1, 1), task.frame_stack)
    # A resumed run takes its weights from a checkpoint, so its warm-start files need not exist.
    statistics = (
        None if checkpoints.has_trained(folder) else warm_start.apply(config.model, algorithm)
    )
    connection = stack.enter_context(connect(cluster, own_server))
    lease = stack.enter_context(Lease(folder, cluster.address))
    stack.enter_context(logs.log_to(folder, "learner"))
    announcement = _first_announcement(run, folder, task)
    registry = WorkerRegistry(connection, announcement)

    if result := results.finished(folder, config):
        preflight.say_result(folder, config, result, earlier=True)
        if connection.connected.wait(3):  # Tell workers that started with this learner to exit.
            stack.enter_context(registry).announce_end(error=None)
            time.sleep(2)
        return

    buffer = buffer_for(algorithm, task)
    parts = (task.spaces, algorithm, buffer, devices.strategy)
    trainer = group.Chief(learners, *parts) if learners else Trainer(*parts)
    untrained = trainer.begin(runtime.describe_platform(), statistics)
    untrained = functools.reduce(TrainState.unrepeatable_because, unrepeatable, untrained)
    train_state = _begin_or_resume(folder, run, trainer, untrained)
    lease.presence = Presence(folder, run.run_id)
    stack.enter_context(registry)
    _print_overview(config, devices, task)

    # A resumed run's wall time continues from the value in its checkpoint.
    origin = time.monotonic() - train_state.wall_secs if train_state.iteration else launched_at

    def wall_secs() -> float:
        return time.monotonic() - origin

    callbacks = Callbacks(to_callbacks, folder)
    example = buffer.round_example
    writer = stack.enter_context(RunWriter(folder, lease, config, train_state, callbacks, example))
    train_state = buffer.restore(train_state, writer.replay_log.load())
    if config.data.from_actors:
        waiting = (cluster.connect_timeout_secs, expected_actors)
        source: Source = ActorSource(algorithm, task, train_state, connection, registry, *waiting)
    else:
        label = f"The source of --algorithm={config.algorithm}"
        source = importing.import_subclass(config.data.source, Source, label)(algorithm, task)
    if train_state.iteration:
        source.restore(train_state.source)
    scheduler = EvalScheduler(
        connection,
        registry,
        make_stand_in=lambda: _stand_in_evaluator(announcement, folder),
        on_evaluation=lambda eval_request, eval_result: writer.add_evaluation(
            eval_request, eval_result, wall_secs()
        ),
    )
    role = Learner(
        config,
        trainer,
        registry,
        source,
        scheduler,
        writer,
        wall_secs,
        callbacks,
        devices.kind,
    )

    def on_stop(_: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Interrupted):
            writer.close()
            if writer.saved.iteration:
                scheduler.export_before_stopping(writer.saved)

    stack.push(on_stop)
    # A resumed run does not reload initial weights from a file, so `untrained` lacks them.
    lost = train_state.iteration and (config.model.warmstart_path or config.model.initializer_file)
    result = role.run(None if lost else untrained, train_state)
    lease.verify()
    records.write_json(folder, records.RESULT, result)
    writer.close()
    preflight.say_result(folder, config, result)


def follower(stack: contextlib.ExitStack, config: Config, learners: LearnerGroup) -> None:
    """Runs a learner of rank 1 or above, which takes part in each update of the chief (rank 0).

    A follower uses neither the run folder nor the replay server. Its data comes from the chief.
    `stack` collects the cleanup to run at exit.
    """
    devices = _open_devices(stack, config, learners)
    task = tasks.from_spaces(config, *group.announced(learners))
    algorithm = _build(config, task, devices, learners)
    whole = buffer_for(algorithm, task).example
    group.follow(learners, algorithm, devices.strategy, whole)


def _open_devices(
    stack: contextlib.ExitStack, config: Config, learners: LearnerGroup | None
) -> Devices:
    runtime.use_threads(config.learner_threads)
    return open_devices(stack, config, learners)


def _build(
    config: Config, task: Task, devices: Devices, learners: LearnerGroup | None
) -> Algorithm:
    # A learner group's strategy scope would broadcast each variable's initial value, and an empty
    # value crashes TensorFlow. Each process of a group has one replica, so plain variables suffice.
    with (
        devices.strategy.scope() if devices.strategy and not learners else contextlib.nullcontext()
    ):
        return building.build(config, task)


def _print_overview(config: Config, devices: Devices, task: Task) -> None:
    console.say(
        f"{config.algorithm.upper() if config.algorithm in ALGORITHMS else config.algorithm} on "
        f"{config.env.env_name}: learning on {devices.description}, simulating with "
        f"{task.simulator}, batch {config.batch_size:,} ({config.num_envs} x "
        f"{config.collect_sequence_length} steps), minibatch {config.minibatch_size:,}, "
        f"{config.budget:,} {'steps' if config.data.from_actors else 'train steps'} in all."
    )
    console.say(tasks.describe_reading(task, config))
    if config.preset:
        flags = settings.as_typed(presets.in_force(config.to_dict()))
        console.say(f"Preset {config.preset}, under your flags: {flags}")
    elif config.algorithm == "ppo" and (unused := presets.tuned_for(config.env.env_name)):
        console.say(f"No preset. A new run with --preset={unused} uses the stock task's settings.")


def _first_announcement(run: Run, folder: Folder, task: Task) -> RunAnnouncement:
    config = run.config
    return RunAnnouncement(
        run_id=run.run_id,
        config=run.config.to_dict(),
        root_dir=folder.root,
        spaces=str(task.spaces),
        tables=list(queues(config)),
        sizes={"clock": config.data.clock, "budget": config.budget, "shards": config.num_shards},
        readings=task.spaces.readings,
    )


def _begin_or_resume(
    folder: Folder, run: Run, trainer: Trainer, untrained: TrainState
) -> TrainState:
    config, saved, platform = run.config, records.load_run(folder), untrained.platform
    if saved and saved.run_id != run.run_id:
        if checkpoints.has_trained(folder):  # Another run trained after this learner's preflight.
            raise FatalError(f"Another run has begun in {folder.root}.")
        results.discard_untrained(folder)
    train_state = checkpoints.load_newest(folder) if checkpoints.has_trained(folder) else None
    if saved is None or train_state is None:
        run.save(folder)
        checkpoints.save(folder, untrained)
        return untrained

    results.require_within_budget(train_state.iteration, config)
    train_state = torso_names.renumbered(train_state, untrained.variables)
    trainer.restore(train_state)
    console.say(f"Resuming at {train_state.clock:,} steps.")
    if place := results.set_aside(folder, config):
        checkpoints.keep(folder, train_state)
        console.say(f"The earlier policies and result are kept in {place}.")
    before, after = resolve.from_dict(saved.settings).to_dict(), config.to_dict()
    changed = settings.as_typed({name: v for name, v in after.items() if v != before[name]})
    if changed:
        run.save(folder)
        now, last = (
            trainer.algorithm.scheduled(clock)["learning_rate"]
            for clock in (train_state.clock, config.budget)
        )
        console.say(
            f"Changed: {changed}. The learning rate is now {now:.3g}, and {last:.3g} "
            f"at {config.budget:,} steps."
        )
    reasons = list(untrained.unrepeatable)
    if platform != train_state.platform:
        reasons.append(f"The learner resumed on {platform}.")
    if edited := importing.differing(untrained.code, train_state.code):
        console.say(f"The code of {edited} has changed. The run goes on with the new code.")
        reasons.append(f"The code of {edited} was changed at {train_state.clock:,} steps.")
    train_state = copy.replace(train_state, code=untrained.code, spaces=untrained.spaces)
    return functools.reduce(TrainState.unrepeatable_because, reasons, train_state)


def _stand_in_evaluator(run: RunAnnouncement, folder: Folder) -> RequestHandler:
    console.say("No evaluator is connected, so the learner exports and evaluates on the side.")
    with tf.device(host()):
        evaluator = workers.make_evaluator(run, folder, session=None)

    def handle(eval_request: EvalRequest, weights: bytes) -> EvalResult:
        with tf.device(host()):
            return evaluator.handle(eval_request, weights)

    return handle
