"""Checkpoints a `BatchedTask`: the values that changed, and hashes of what should be constant."""

import hashlib
from typing import Any

import mujoco
import numpy as np

from distrl.core.environment import Arrays
from distrl.envs.robots import attributes
from distrl.errors import FatalError

_MODEL, _CONSTANTS, _UNSAVED = "digest/model", "digest/constants", "digest/unsaved/"
_UNWATCHED = ("model", "sim", "action_space", "env")


class RobotState:
    """Saves and restores a `BatchedTask`, and detects changes that make a resumed run differ.

    Values that are still as `__init__` set them are not saved. If the user edits such a constant,
    the edit therefore takes effect when the run resumes.
    """

    def __init__(self, task: Any, first: Arrays) -> None:
        """`first` is the state of the newly constructed `task`, as `save_state` returns it."""
        self._task = task
        self._first = {k: v for k, v in first.items() if k.startswith(("task/", "model/"))}
        self._digests = {_MODEL: _digest(_fields(task.model)), _CONSTANTS: _digest(self._first)}
        unsaved = attributes.unsaved(task)
        watched = (path for path in unsaved if path not in _UNWATCHED)
        self._first_hashes = {path: self._fingerprint(unsaved[path]) for path in watched}

    def save(self) -> Arrays:
        """Returns the task's state as named arrays, without values that are as `__init__` set them.

        It adds hashes of the MuJoCo model, of those initial values and of any changed attribute
        that cannot be saved. `restore` compares them.
        """
        state = {
            name: array
            for name, array in self._task.save_state().items()
            if not np.array_equal(array, self._first.get(name, np.nan))
        }
        return state | self._digests | self._changed_but_unsaved()

    def restore(self, state: Arrays) -> list[str]:
        """Loads `state`, and returns any reasons why the task may not continue exactly."""
        if np.shape(state.get("physics", self._task.sim.state)) != self._task.sim.state.shape:
            raise FatalError(
                "The MuJoCo model has other joints or actuators than when this run was saved. Put "
                "them back, or start a new run with --warmstart_path."
            )
        own = {name: array for name, array in state.items() if not name.startswith("digest/")}
        # Drop the initial description of a None or a container that has since become an array.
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
            first = self._first_hashes.get(path, b"")
            is_watched = first is not None and path not in _UNWATCHED
            if is_watched and (now := self._fingerprint(value)) not in (first, None):
                changed[_UNSAVED + path] = np.frombuffer(now, np.uint8)
        return changed

    def _fingerprint(self, value: Any) -> Any:
        return attributes.fingerprint(value, (self._task, self._task.model, self._task.sim))


def _fields(model: mujoco.MjModel) -> Arrays:
    """Returns the model's numeric fields and options, except those that depend on file paths."""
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
