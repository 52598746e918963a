"""Builds the learner from its settings and its run folder, and runs it."""

import contextlib
import copy
import functools
import time
from typing import Any

import tensorflow as tf

from distrl import algorithms
from distrl.core import importing, presets, settings
from distrl.core.algorithm import Algorithm
from distrl.core.catalog import ALGORITHMS
from distrl.core.channel import Channel
from distrl.core.config import Config
from distrl.core.environment import Task
from distrl.core.errors import FatalError, Interrupted
from distrl.core.group import Seat
from distrl.core.inline import host
from distrl.core.network_config import NetworkConfig
from distrl.core.progress import Progress
from distrl.core.protocol import Bulletin, Review, Verdict
from distrl.core.replay_spec import queues
from distrl.core.sequence import empty_sequence
from distrl.launch import memory, preflight, runtime, tasks, warm_start, workers
from distrl.launch.devices import Devices, open_devices
from distrl.launch.learner_task import task_of
from distrl.monitoring import console, logs
from distrl.networks.layers import BEFORE_KERNEL
from distrl.replay.connection import connect
from distrl.roles import group
from distrl.roles.callbacks import Callbacks
from distrl.roles.dispatcher import Dispatcher
from distrl.roles.feeds import feed_for
from distrl.roles.journal import Journal
from distrl.roles.learner import Learner
from distrl.roles.reviews import Reviewer, Reviews
from distrl.roles.roster import Roster
from distrl.roles.trainer import Trainer
from distrl.storage import checkpoints, records, results, torso_names
from distrl.storage.files import Folder, open_folder
from distrl.storage.lease import Lease
from distrl.storage.presence import Presence
from distrl.storage.records import SavedRun


def learner(
    stack: contextlib.ExitStack,
    network: NetworkConfig,
    root_dir: str,
    given: dict[str, Any],
    launched_at: float,
    expected_actors: int | None = None,
    to_callbacks: Channel | None = None,
    seat: Seat | None = None,
    own_server: str | None = None,
) -> None:
    """`given` has the settings from the command line, and `launched_at` is a monotonic time.

    `own_server` is the address of the replay server, if this process hosts it.
    """
    # Whatever can be refused is checked first, so that a mistake leaves no run behind.
    folder = open_folder(root_dir)
    run = preflight.resolve_run(folder, given)
    config = run.config
    devices = _open_devices(stack, config, seat)
    task, doubts = task_of(folder, run)
    if devices.kind != "CPU":
        doubts += (f"The learner ran on a {devices.kind}, where runs are not known to repeat.",)
    if seat:
        group.announce(seat, task.spaces, task.frame_stack)
    estimate = memory.Estimate(config, expected_actors)
    BEFORE_KERNEL.set(estimate.add_weights)
    algorithm = _build(config, task, devices, seat)
    policy = algorithm.policy
    estimate.add_data(empty_sequence(task.spaces, policy.state_spec, 1, 1), task.frame_stack)
    # A resumed run has no more need of the files that it started from.
    statistics = (
        None if checkpoints.has_trained(folder) else warm_start.apply(config.model, algorithm)
    )
    connection = stack.enter_context(connect(network, own_server))
    lease = stack.enter_context(Lease(folder, network.address))
    stack.enter_context(logs.log_to(folder, "learner"))
    bulletin = _first_bulletin(run, folder, task)
    roster = Roster(connection, bulletin)

    if result := results.finished(folder, config):
        preflight.say_result(folder, result, earlier=True)
        if connection.connected.wait(3):  # Tell the roles that were started along with us.
            stack.enter_context(roster).announce_end(error=None)
            time.sleep(2)
        return

    feed = feed_for(algorithm, task.spaces)
    parts = (task.spaces, algorithm, feed, devices.strategy)
    trainer = group.Chief(seat, *parts) if seat else Trainer(*parts)
    untrained = trainer.begin(runtime.describe_platform(), statistics)
    untrained = functools.reduce(Progress.unrepeatable_because, doubts, untrained)
    progress = _begin_or_resume(folder, run, trainer, untrained)
    lease.presence = Presence(folder, run.run_id)
    stack.enter_context(roster)
    _announce(config, devices, task)

    # A resumed run's clock goes on from its checkpoint.
    origin = time.monotonic() - progress.wall_secs if progress.iteration else launched_at

    def wall_secs() -> float:
        return time.monotonic() - origin

    callbacks = Callbacks(to_callbacks, folder)
    journal = stack.enter_context(Journal(folder, lease, config, progress, callbacks))
    progress = feed.restore(progress, journal.replay_log.load())
    length, actors = config.collect_sequence_length, expected_actors or config.num_actors
    example = empty_sequence(task.spaces, policy.state_spec, length, config.shard_size)
    dispatcher = Dispatcher(
        config,
        progress,
        example,
        policy.normalized,
        algorithm.exploration,
        connection,
        roster,
        actors,
        starts_actors=bool(expected_actors),
    )
    reviews = Reviews(
        connection,
        roster,
        make_stand_in=lambda: _stand_in_evaluator(bulletin, folder),
        on_evaluation=lambda review, verdict: journal.add_evaluation(review, verdict, wall_secs()),
    )
    timeout_secs = network.connect_timeout_secs
    role = Learner(
        config,
        trainer,
        roster,
        dispatcher,
        reviews,
        journal,
        wall_secs,
        timeout_secs,
        callbacks,
        devices.kind,
    )

    def on_stop(_: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Interrupted):
            journal.close()
            if journal.saved.iteration:
                reviews.export_before_stopping(journal.saved)

    stack.push(on_stop)
    lost = progress.iteration and (config.model.warmstart_path or config.model.initializer_file)
    result = role.run(None if lost else untrained, progress)
    lease.verify()
    records.write_json(folder, records.RESULT, result)
    journal.close()
    preflight.say_result(folder, result)


def follower(stack: contextlib.ExitStack, config: Config, seat: Seat) -> None:
    """A learner that knows only its chief: neither the run folder nor the replay server."""
    devices = _open_devices(stack, config, seat)
    task = tasks.described(config, *group.announced(seat))
    algorithm = _build(config, task, devices, seat)
    whole = feed_for(algorithm, task.spaces).example
    group.follow(seat, algorithm, devices.strategy, whole)


def _open_devices(stack: contextlib.ExitStack, config: Config, seat: Seat | None) -> Devices:
    runtime.use_threads(config.learner_threads)
    return open_devices(stack, config, seat)


def _build(config: Config, task: Task, devices: Devices, seat: Seat | None) -> Algorithm:
    # A group's scope would broadcast each first value, and an empty one crashes TensorFlow. With
    # one replica in each process, plain variables will do.
    with devices.strategy.scope() if devices.strategy and not seat else contextlib.nullcontext():
        return algorithms.build(config, task)


def _announce(config: Config, devices: Devices, task: Task) -> None:
    console.say(
        f"{config.algorithm.upper() if config.algorithm in ALGORITHMS else config.algorithm} on "
        f"{config.env.env_name}: learning on {devices.description}, simulating with "
        f"{task.simulator}, batch {config.batch_size:,} ({config.num_envs} x "
        f"{config.collect_sequence_length} steps), minibatch {config.minibatch_size:,}, "
        f"{config.final_env_steps:,} steps in all."
    )
    console.say(tasks.describe_reading(task, config))
    if config.preset:
        flags = settings.as_typed(presets.in_force(config.to_dict()))
        console.say(f"Preset {config.preset}, under your flags: {flags}")
    elif config.algorithm == "ppo" and (unused := presets.tuned_for(config.env.env_name)):
        console.say(f"No preset. A new run with --preset={unused} takes the stock task's.")


def _first_bulletin(run: SavedRun, folder: Folder, task: Task) -> Bulletin:
    return Bulletin(
        run_id=run.run_id,
        config=run.config.to_dict(),
        root_dir=folder.root,
        spaces=str(task.spaces),
        tables=list(queues(run.config)),
        readings=task.spaces.readings,
    )


def _begin_or_resume(
    folder: Folder, run: SavedRun, trainer: Trainer, untrained: Progress
) -> Progress:
    config, saved, platform = run.config, records.load_run(folder), untrained.platform
    if saved and saved.run_id != run.run_id:
        if checkpoints.has_trained(folder):  # Since this learner first looked.
            raise FatalError(f"Another run has begun in {folder.root}.")
        results.discard_untrained(folder)
    progress = checkpoints.load_newest(folder) if checkpoints.has_trained(folder) else None
    if saved is None or progress is None:
        records.save_run(folder, run)
        checkpoints.save(folder, untrained)
        return untrained

    results.require_within_budget(progress.iteration, config)
    progress = torso_names.renumbered(progress, untrained.variables)
    trainer.restore(progress)
    console.say(f"Resuming at {progress.env_steps:,} steps.")
    if place := results.set_aside(folder, config):
        checkpoints.keep(folder, progress)
        console.say(f"The earlier policies and result are kept in {place}.")
    before, after = saved.config.to_dict(), config.to_dict()
    changed = settings.as_typed({name: v for name, v in after.items() if v != before[name]})
    if changed:
        records.save_run(folder, run)
        now, last = (
            trainer.algorithm.scheduled(env_steps)["learning_rate"]
            for env_steps in (progress.env_steps, config.final_env_steps)
        )
        console.say(
            f"Changed: {changed}. The learning rate is now {now:.3g}, and {last:.3g} "
            f"at {config.final_env_steps:,} steps."
        )
    reasons = list(untrained.unrepeatable)
    if platform != progress.platform:
        reasons.append(f"The learner resumed on {platform}.")
    if edited := importing.differing(untrained.code, progress.code):
        console.say(f"The code of {edited} has changed. The run goes on with the new code.")
        reasons.append(f"The code of {edited} was changed at {progress.env_steps:,} steps.")
    progress = copy.replace(progress, code=untrained.code, spaces=untrained.spaces)
    return functools.reduce(Progress.unrepeatable_because, reasons, progress)


def _stand_in_evaluator(run: Bulletin, folder: Folder) -> Reviewer:
    console.say("No evaluator is connected, so the learner exports and evaluates on the side.")
    with tf.device(host()):
        evaluator = workers.make_evaluator(run, folder, membership=None)

    def review(review: Review, weights: bytes) -> Verdict:
        with tf.device(host()):
            return evaluator.review(review, weights)

    return review
