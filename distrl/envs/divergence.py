"""Notices a MuJoCo simulation that blew up, which MuJoCo puts back in the model's pose unasked."""

import mujoco
import numpy as np

from distrl.core.environment import DIVERGED, Arrays

# Among MuJoCo's warnings: bad positions, velocities and accelerations.
WARNINGS = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)


def info_of(counts: np.ndarray) -> Arrays:
    """The entry for a step's info, if any, from the counts [B, 3] of `WARNINGS` in the episodes."""
    return {DIVERGED: counts.any(axis=1).astype(float)} if np.count_nonzero(counts) else {}
