"""Running means and variances, in float64 on the host."""

from typing import NamedTuple, Self

import numpy as np


class Moments(NamedTuple):
    """The count, mean and variance of a set of samples, in a form that can be merged."""

    size: int  # The number of samples.
    mean: np.ndarray
    squared_deviations: np.ndarray  # The sum over samples of (sample - mean)^2.

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        """Returns the moments of no samples, for samples of `shape`."""
        return cls(0, np.zeros(shape), np.zeros(shape))

    @classmethod
    def of(cls, samples: np.ndarray) -> Self:
        """Returns the moments of `samples` [N, ...] over the first axis."""
        mean = samples.mean(axis=0, dtype=np.float64)
        deviations = samples - mean
        return cls(len(samples), mean, np.einsum("n...,n...->...", deviations, deviations))

    @classmethod
    def of_joined(cls, parts: list[np.ndarray], count: int) -> Self:
        """Returns the moments of `parts`, each flattened to [count, width], then concatenated."""
        rows = (part.reshape(count, -1) for part in parts)
        return cls.of(np.concatenate([np.empty((count, 0), np.float32), *rows], axis=1))

    def merge(self, other: "Moments") -> "Moments":
        """Returns the moments of both sets of samples together (Chan, Golub and LeVeque, 1979)."""
        size = self.size + other.size
        shift, share = other.mean - self.mean, other.size / size
        between = np.square(shift) * self.size * share
        within = self.squared_deviations + other.squared_deviations
        return Moments(size, self.mean + shift * share, within + between)

    @property
    def variance(self) -> np.ndarray:
        """The population variance, which divides by `size`."""
        return self.squared_deviations / self.size
