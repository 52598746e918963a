"""Notices a MuJoCo simulation that blew up, which MuJoCo puts back in the model's pose unasked."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from distrl.core.environment import DIVERGED, Arrays

# Among MuJoCo's warnings: bad positions, velocities and accelerations.
WARNINGS = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)


def info_of(counts: np.ndarray) -> Arrays:
    """The entry for a step's info, if any, from the counts [B, 3] of `WARNINGS` in the episodes."""
    return {DIVERGED: counts.any(axis=1).astype(float)} if np.count_nonzero(counts) else {}


class Watch:
    """Watches gymnasium environments, if they simulate with MuJoCo."""

    def __init__(self, envs: Sequence[Any]) -> None:
        inner = [env.unwrapped for env in envs]
        uses_mujoco = all(isinstance(getattr(x, "data", None), mujoco.MjData) for x in inner)
        self._envs = inner if uses_mujoco else []

    def info(self) -> Arrays:
        """Call after each step."""
        if not self._envs:
            return {}
        counts = [env.data.warning.number[WARNINGS] for env in self._envs]
        if info := info_of(np.array(counts)):
            for each in counts:
                each[:] = 0  # An environment's own `reset` need not do that.
        return info
