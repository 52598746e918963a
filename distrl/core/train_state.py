"""Defines `TrainState`, the state of a run after an iteration, which a checkpoint holds."""

import copy
import dataclasses
import hashlib

import numpy as np

from distrl.config.data_spec import ClockUnit
from distrl.core.environment import Arrays
from distrl.ops.moments import Moments


def sha256(arrays: Arrays) -> bytes:
    """Returns the SHA-256 digest of the arrays' bytes, taken in order of name."""
    return hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).digest()


@dataclasses.dataclass(frozen=True)
class TrainState:
    """Everything that a run needs to continue after an iteration.

    It is never modified, so any thread may save it while training goes on.
    """

    variables: Arrays  # The algorithm's variables: networks, optimizers and normalizers.
    policies: dict[int, Arrays]  # The weights that future rounds will collect with, by version.
    shards: list[Arrays]  # Each shard's state after its last trained round; empty if it has none.
    observations: Moments  # The statistics of all observations so far.
    # [N, 3]: the return, length and environment index of N episodes, oldest first. They are the
    # latest episodes of each environment.
    recent_episodes: np.ndarray
    recent_info: Arrays  # Each [N]: an `info` entry at the end of each recent episode, or NaN.
    fixed_settings: dict[str, str]  # From `Config.fixed_settings`.
    platform: str  # Describes the platform that the run began on.
    buffer: Arrays = dataclasses.field(default_factory=dict)  # From `Buffer.save`.
    source: Arrays = dataclasses.field(default_factory=dict)  # From `Source.save`.
    spaces: Arrays = dataclasses.field(default_factory=dict)  # See `core.space_codec`.
    code: dict[str, str] = dataclasses.field(default_factory=dict)  # See `importing.code_digests`.
    clock_unit: ClockUnit = "env_steps"
    iteration: int = 0
    env_steps: int = 0
    train_steps: int = 0
    new_train_steps: int = 0  # The train steps that the last iteration took.
    rows_added: int = 0  # The rows added to the replay log since the run began.
    wall_secs: float = 0.0
    # Reasons why the same command might give other weights. Empty if the run is exactly repeatable.
    unrepeatable: tuple[str, ...] = ()

    def unrepeatable_because(self, reason: str) -> "TrainState":
        """Returns the state with `reason` in `unrepeatable`, listed once."""
        if reason in self.unrepeatable:
            return self
        return copy.replace(self, unrepeatable=(*self.unrepeatable, reason))

    @property
    def clock(self) -> int:
        """The env or train steps so far, which schedules, checkpoint names and plots follow."""
        return self.env_steps if self.clock_unit == "env_steps" else self.train_steps

    @property
    def policy(self) -> Arrays:
        """The values of the newest policy's variables, by name."""
        return self.policies[self.iteration]

    @property
    def weights_sha256(self) -> str:
        """The hex digest of the newest policy's variables, including its normalizer's."""
        return sha256(self.policy).hex()
