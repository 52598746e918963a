"""What a checkpoint holds of a `BatchedTask`: what has changed, and digests of what should not."""

import hashlib
from typing import Any

import mujoco
import numpy as np

from distrl.core.environment import Arrays
from distrl.envs.robots import attributes
from distrl.errors import FatalError

_MODEL, _CONSTANTS, _UNSAVED = "digest/model", "digest/constants", "digest/unsaved/"
_NOT_THE_TASK_S = ("model", "sim", "action_space", "env")


class RobotState:
    """Values that are still as `__init__` left them are not saved, so an edit to those holds."""

    def __init__(self, task: Any, first: Arrays) -> None:
        """`first` is the state of `task` as it was made, in the form of `save_state`."""
        self._task = task
        self._first = {k: v for k, v in first.items() if k.startswith(("task/", "model/"))}
        self._digests = {_MODEL: _digest(_fields(task.model)), _CONSTANTS: _digest(self._first)}
        unsaved = attributes.unsaved(task)
        watched = (path for path in unsaved if path not in _NOT_THE_TASK_S)
        self._first_prints = {path: self._fingerprint(unsaved[path]) for path in watched}

    def save(self) -> Arrays:
        state = {
            name: array
            for name, array in self._task.save_state().items()
            if not np.array_equal(array, self._first.get(name, np.nan))
        }
        return state | self._digests | self._changed_but_unsaved()

    def restore(self, state: Arrays) -> list[str]:
        """Returns the reasons why the task may not go on as it would have."""
        if np.shape(state.get("physics", self._task.sim.state)) != self._task.sim.state.shape:
            raise FatalError(
                "The MuJoCo model has other joints or actuators than when this run was saved. Put "
                "them back, or start a new run with --warmstart_path."
            )
        own = {name: array for name, array in state.items() if not name.startswith("digest/")}
        # What began as None or as a container may be an array by now.
        first = {k: v.copy() for k, v in self._first.items() if k.removesuffix("#") not in own}
        self._task.load_state(first | own)
        reasons = {
            _MODEL: "The MuJoCo model, or MuJoCo itself, was changed mid-run.",
            _CONSTANTS: "Values that the task's __init__ sets were changed mid-run.",
        }
        for name in state.keys() - own.keys() - reasons.keys():
            reasons[name] = (
                f"The task's attribute {name.removeprefix(_UNSAVED)} changes, and is not saved. "
                "Extend save_state and load_state."
            )
        now = self._digests | self._changed_but_unsaved()
        differing = (
            x for x in reasons if x in state and not np.array_equal(state[x], now.get(x, 0))
        )
        return sorted(reasons[name] for name in differing)

    def _changed_but_unsaved(self) -> Arrays:
        changed = {}
        for path, value in attributes.unsaved(self._task).items():
            first = self._first_prints.get(path, b"")
            is_watched = first is not None and path not in _NOT_THE_TASK_S
            if is_watched and (now := self._fingerprint(value)) not in (first, None):
                changed[_UNSAVED + path] = np.frombuffer(now, np.uint8)
        return changed

    def _fingerprint(self, value: Any) -> Any:
        return attributes.fingerprint(value, (self._task, self._task.model, self._task.sim))


def _fields(model: mujoco.MjModel) -> Arrays:
    """Its numbers and options, without the paths of the files that it came from."""
    fields = {
        name: getattr(x, name) for x in (model, model.opt) for name in dir(x) if name[0] != "_"
    }
    return {
        name: np.asarray(value)
        for name, value in fields.items()
        if isinstance(value, np.ndarray | int | float)
        and not ("path" in name or name in ("nbuffer", "signature"))
    }


def _digest(arrays: Arrays) -> np.ndarray:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
