"""Observation and action spaces, as plain data."""

import dataclasses
import hashlib

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Box:
    """Arrays between two bounds, which give the shape and the environment's own dtype."""

    low: np.ndarray
    high: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def dtype(self) -> np.dtype:
        """The type that values have in sequences and networks."""
        return np.dtype(np.float32)

    def for_env(self, action: np.ndarray) -> np.ndarray:
        """The nearest actions that the environment accepts."""
        action = np.minimum(np.maximum(action, self.low), self.high)
        rounded = action if self.low.dtype.kind == "f" else np.rint(action)
        return rounded.astype(self.low.dtype, copy=False)

    def __str__(self) -> str:
        bounds = hashlib.sha256(self.low.tobytes() + self.high.tobytes()).hexdigest()[:8]
        return f"Box({self.shape}, {self.low.dtype}, bounds {bounds})"


@dataclasses.dataclass(frozen=True)
class Discrete:
    """One of `size` choices. Sequences count from 0, the environment from `start`."""

    size: int
    start: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int32)

    def for_env(self, action: np.ndarray) -> np.ndarray:
        return action.astype(np.int64) + self.start

    def __str__(self) -> str:
        return f"Discrete({self.size}, start={self.start})"


@dataclasses.dataclass(frozen=True)
class Spaces:
    observation: Box
    action: Box | Discrete

    def __str__(self) -> str:
        """Equal exactly when the spaces are, so that roles can compare theirs."""
        return f"observations {self.observation}, actions {self.action}"
