"""Renders MuJoCo scenes without a display, and validates video frames."""

import ctypes
import functools
import importlib
import os
import re
import subprocess
import sys
from typing import Any

import mujoco
import numpy as np

from distrl.errors import FatalError

_TRIAL = """import mujoco
(context := mujoco.GLContext(8, 8)).make_current()
print(open("/proc/self/maps").read())"""
_MESA_DRIVER = re.compile(r"/\S*(?:_dri\.so|libgallium|libOSMesa)\S*")
_TRIAL_SECS = 60


@functools.cache
def choose_gl() -> bool:
    """Sets `MUJOCO_GL`, if unset, to an OpenGL backend that works. Returns False if none works.

    If the user has set `MUJOCO_GL`, only that backend is tried.
    """
    chosen = os.environ.get("MUJOCO_GL")
    trials = ((name, _try(name)) for name in ([chosen] if chosen else ["egl", "osmesa"]))
    backend, maps = next(((name, maps) for name, maps in trials if maps), (None, ""))
    # Mesa crashes if it calls into TensorFlow 2.20's copy of LLVM, so RTLD_DEEPBIND binds it to its
    # own copy first. This is skipped under LD_PRELOAD, since it would bypass a preloaded allocator.
    if "LD_PRELOAD" not in os.environ:
        for driver in set(_MESA_DRIVER.findall(maps)):
            ctypes.CDLL(driver, os.RTLD_DEEPBIND)
    if backend and not chosen:
        os.environ["MUJOCO_GL"] = backend  # Gymnasium reads it at the first frame.
        # MuJoCo read the variable on import, so its context class must be replaced.
        context = importlib.import_module(f"mujoco.{backend}").GLContext
        mujoco.GLContext = sys.modules[mujoco.Renderer.__module__].gl_context.GLContext = context
    return bool(backend)


def require_gl() -> None:
    """Chooses an OpenGL backend, or raises `FatalError` that says how to install one."""
    if not choose_gl():
        chosen = os.environ.get("MUJOCO_GL")
        problem = f"MUJOCO_GL={chosen} does not work" if chosen else "neither EGL nor OSMesa works"
        raise FatalError(
            f"MuJoCo needs OpenGL to render, and {problem}. On Debian or Ubuntu: "
            f"apt-get install libosmesa6{', and unset MUJOCO_GL' if chosen else ''}."
        )


def _try(backend: str) -> str:
    """Tries an OpenGL `backend` in a subprocess. Returns its /proc/self/maps, or "" on failure.

    The test needs a subprocess because a process cannot change the backend that it first imported.
    """
    command, variables = [sys.executable, "-c", _TRIAL], os.environ | {"MUJOCO_GL": backend}
    try:
        trial = subprocess.run(command, env=variables, capture_output=True, timeout=_TRIAL_SECS)
    except subprocess.TimeoutExpired:
        return ""
    return "" if trial.returncode else os.fsdecode(trial.stdout)


class Camera:
    """Renders the first simulation of a `mujoco.batch.Batch` without changing the batch."""

    def __init__(self, sim: Any, settings: dict[str, Any]) -> None:
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer  # Loads GLFW.

        require_gl()
        self._sim, self._model, self._data = sim, sim.get_model(0), sim.get_data(0)
        screen = self._model.vis.global_
        size = {"width": screen.offwidth, "height": screen.offheight}
        self._renderer = MujocoRenderer(self._model, self._data, **size | settings)

    def frame(self) -> np.ndarray:
        """Returns the current scene as uint8 [height, width, 3]."""
        self._sim.get_model(0, self._model)
        self._sim.get_data(0, self._data)
        mujoco.mj_forward(self._model, self._data)
        return np.array(self._renderer.render("rgb_array"))

    def close(self) -> None:
        """Frees the renderer's OpenGL context."""
        self._renderer.close()


def checked(frame: Any) -> np.ndarray:
    """Returns `frame` as an array. Raises `FatalError` unless it is uint8 [height, width, 3]."""
    array = np.asarray(frame)
    if array.ndim != 3 or array.shape[2] != 3 or array.dtype != np.uint8:
        found = "None" if frame is None else f"{array.dtype} {array.shape}"
        raise FatalError(f"For video, render() must return uint8 (height, width, 3), not {found}.")
    return array
