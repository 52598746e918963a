"""Finds the task that a learner trains on, and the readings (input scaling) of its spaces."""

import contextlib
import logging

from distrl.core import space_codec
from distrl.core.environment import Task
from distrl.core.train_state import TrainState
from distrl.envs import loading
from distrl.envs.checks import trial, wrappers
from distrl.errors import FatalError
from distrl.launch import tasks, warm_start
from distrl.launch.preflight import Run
from distrl.storage import checkpoints, records
from distrl.storage.files import Folder
from distrl.system import importing

logger = logging.getLogger(__name__)


def task_of(folder: Folder, run: Run) -> tuple[Task, tuple[str, ...]]:
    """Returns the run's task, and any reasons why the run may not repeat exactly.

    The task's spaces carry their input scaling (`Readings`). A run that has trained keeps the
    scaling in its checkpoint. A new run measures it in a short trial of the environment, or takes
    it from its warm start.
    """
    config = run.config
    saved, has_trained = records.load_run(folder), checkpoints.has_trained(folder)
    earlier = _newest(folder, has_trained) if saved and saved.run_id == run.run_id else None
    stored = space_codec.decode(earlier.spaces) if earlier and earlier.spaces else None
    # Use the stored spaces instead of opening an environment whose index a worker may have open.
    if earlier and stored and loading.takes_index(config.env):
        is_edited = importing.differing(importing.code_digests(), earlier.code)
        if has_trained or not is_edited:  # An edit before any training may have changed the spaces.
            return tasks.from_spaces(config, stored), earlier.unrepeatable

    task, watchdog = tasks.load(config, stored.readings if stored and has_trained else None)
    tasks.for_video(config, {})
    if config.env.eval_env_kwargs:
        other = tasks.load(config, evaluation=True)[0].spaces
        if str(other) != str(task.spaces):
            raise FatalError(f"--eval_env_kwargs gives {other}, but training has {task.spaces}.")
    if has_trained:
        if task.normalizing_wrapper:
            logger.warning("%s", wrappers.refusal_message(task.normalizing_wrapper, task.name))
        return task, ()

    with watchdog.watching():
        found = trial.run(task, config.seed, config.model.network, watchdog.tick)
    task = tasks.with_readings(task, found.readings)
    if path := config.model.warmstart_path:
        task = tasks.with_readings(task, warm_start.readings(path, task.spaces))
    return task, found.unrepeatable


def _newest(folder: Folder, has_trained: bool) -> TrainState | None:
    """Returns the newest checkpoint, or None if there is none.

    If all are damaged, this raises `FatalError` when the run `has_trained`, and else returns None.
    """
    with contextlib.nullcontext() if has_trained else contextlib.suppress(FatalError):
        return checkpoints.load_newest(folder)
    return None
