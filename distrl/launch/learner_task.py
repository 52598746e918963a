"""Finds the task that a learner trains for, and how its spaces are read."""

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
    """The task with the readings of its spaces, and any reasons to doubt that the run repeats."""
    config = run.config
    saved, has_trained = records.load_run(folder), checkpoints.has_trained(folder)
    earlier = _newest(folder, has_trained) if saved and saved.run_id == run.run_id else None
    stored = space_codec.decode(earlier.spaces) if earlier and earlier.spaces else None
    if earlier and stored and loading.takes_index(config.env):  # Workers may have any index open.
        is_edited = importing.differing(importing.code_digests(), earlier.code)
        if has_trained or not is_edited:  # A run that never trained may have been mended since.
            return tasks.described(config, stored), earlier.unrepeatable

    task, watchdog = tasks.load(config, stored.readings if stored and has_trained else None)
    tasks.filmed(config, {})
    if config.env.eval_env_kwargs:
        other = tasks.load(config, evaluation=True)[0].spaces
        if str(other) != str(task.spaces):
            raise FatalError(f"--eval_env_kwargs gives {other}, but training has {task.spaces}.")
    if has_trained:
        if task.normalizing_wrapper:
            logger.warning("%s", wrappers.objection_to(task.normalizing_wrapper, task.name))
        return task, ()

    with watchdog.watching():
        found = trial.run(task, config.seed, config.model.network, watchdog.tick)
    task = tasks.with_readings(task, found.readings)
    if path := config.model.warmstart_path:
        task = tasks.with_readings(task, warm_start.readings(path, task.spaces))
    return task, found.unrepeatable


def _newest(folder: Folder, has_trained: bool) -> TrainState | None:
    """A damaged checkpoint of a run that never trained is no loss."""
    with contextlib.nullcontext() if has_trained else contextlib.suppress(FatalError):
        return checkpoints.load_newest(folder)
    return None
