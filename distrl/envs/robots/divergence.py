"""Detects MuJoCo simulations that have diverged, which MuJoCo resets to the default pose."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from distrl.core.environment import DIVERGED, Arrays

# The indices of MuJoCo's warnings about bad positions, velocities and accelerations.
WARNINGS = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)


def info_of(counts: np.ndarray) -> Arrays:
    """Returns {DIVERGED: flags}, with 1 for each simulation that diverged, or {} if none did.

    `counts` [simulations, 3] holds how often each of `WARNINGS` occurred in the current episodes.
    """
    return {DIVERGED: counts.any(axis=1).astype(float)} if np.count_nonzero(counts) else {}


class Watch:
    """Detects divergence in gymnasium environments. It does nothing unless they use MuJoCo."""

    def __init__(self, envs: Sequence[Any]) -> None:
        inner = [env.unwrapped for env in envs]
        uses_mujoco = all(isinstance(getattr(x, "data", None), mujoco.MjData) for x in inner)
        self._envs = inner if uses_mujoco else []

    def info(self) -> Arrays:
        """Returns {DIVERGED: flags}, with 1 for each environment that diverged, or {} if none did.

        Call it after each step.
        """
        if not self._envs:
            return {}
        counts = [env.data.warning.number[WARNINGS] for env in self._envs]
        if info := info_of(np.array(counts)):
            for each in counts:
                each[:] = 0  # An environment's own `reset` may not clear the counts.
        return info
