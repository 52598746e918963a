"""Running means and variances, in float64 on the host."""

from typing import NamedTuple, Self

import numpy as np


class Moments(NamedTuple):
    size: int  # Samples counted.
    mean: np.ndarray
    squared_deviations: np.ndarray  # Their sum.

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        return cls(0, np.zeros(shape), np.zeros(shape))

    @classmethod
    def of(cls, samples: np.ndarray) -> Self:
        """The moments of `samples` [N, ...] over the first axis."""
        mean = samples.mean(axis=0, dtype=np.float64)
        deviations = samples - mean
        return cls(len(samples), mean, np.einsum("n...,n...->...", deviations, deviations))

    @classmethod
    def of_joined(cls, parts: list[np.ndarray], count: int) -> Self:
        """Of arrays that each hold `count` samples, flattened and laid side by side."""
        rows = (part.reshape(count, -1) for part in parts)
        return cls.of(np.concatenate([np.empty((count, 0), np.float32), *rows], axis=1))

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of samples together (Chan, Golub and LeVeque, 1979)."""
        size = self.size + other.size
        shift, share = other.mean - self.mean, other.size / size
        between = np.square(shift) * self.size * share
        within = self.squared_deviations + other.squared_deviations
        return Moments(size, self.mean + shift * share, within + between)

    @property
    def variance(self) -> np.ndarray:
        return self.squared_deviations / self.size
