"""All that a run has become after some iteration, which is what a checkpoint holds."""

import copy
import dataclasses
import hashlib

import numpy as np

from distrl.config.data_spec import ClockUnit
from distrl.core.environment import Arrays
from distrl.ops.moments import Moments


def sha256(arrays: Arrays) -> bytes:
    """Of their bytes, in order of name."""
    return hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).digest()


@dataclasses.dataclass(frozen=True)
class TrainState:
    """Never changed once made, so any thread may save it while training goes on."""

    variables: Arrays  # The algorithm's: networks, optimizer, normalizers.
    policies: dict[int, Arrays]  # By version: those that rounds still to come are collected with.
    shards: list[Arrays]  # Each shard's state after its last trained round; empty if it has none.
    observations: Moments
    # [N, 3]: the return, length and environment of each one's last few episodes, oldest first.
    recent_episodes: np.ndarray
    recent_info: Arrays  # Each [N]: an `info` entry at the ends of those, or NaN.
    fixed_settings: dict[str, str]
    platform: str  # What the run began on.
    buffer: Arrays = dataclasses.field(default_factory=dict)  # From `Buffer.save`.
    source: Arrays = dataclasses.field(default_factory=dict)  # From `Source.save`.
    spaces: Arrays = dataclasses.field(default_factory=dict)  # See `core.space_codec`.
    code: dict[str, str] = dataclasses.field(default_factory=dict)  # See `importing.code_digests`.
    clock_unit: ClockUnit = "env_steps"
    iteration: int = 0
    env_steps: int = 0
    train_steps: int = 0
    new_train_steps: int = 0  # Of those, in the last iteration.
    rows_added: int = 0  # To the replay log, since the run began.
    wall_secs: float = 0.0
    # Why the same command might give other weights. Empty if it would not.
    unrepeatable: tuple[str, ...] = ()

    def unrepeatable_because(self, reason: str) -> "TrainState":
        if reason in self.unrepeatable:
            return self
        return copy.replace(self, unrepeatable=(*self.unrepeatable, reason))

    @property
    def clock(self) -> int:
        """The count of steps that schedules, checkpoint names and plots follow."""
        return self.env_steps if self.clock_unit == "env_steps" else self.train_steps

    @property
    def policy(self) -> Arrays:
        return self.policies[self.iteration]

    @property
    def weights_sha256(self) -> str:
        """Of the policy's variables, normalizer included."""
        return sha256(self.policy).hex()
