"""Averages numbers and learning curves over seeds, with confidence intervals."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
INTERVAL = f"{CONFIDENCE:.0%} Student-t interval"
MAX_POINTS = 400  # A plot can resolve about this many points.


class Curve(NamedTuple):
    """A metric against steps and wall time. Its points are finite and in order of steps.

    A run's curve has at least one point. Steps are env steps or train steps, as the run's clock is.
    """

    steps: np.ndarray
    wall_secs: np.ndarray
    values: np.ndarray


class Estimate(NamedTuple):
    """A mean over seeds and its confidence interval. With one seed, `low` and `high` are NaN."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seeds: int


def estimate(samples: Sequence[float] | Sequence[np.ndarray]) -> Estimate:
    """Returns the mean and Student-t interval of `samples`, one number or array for each seed."""
    seeds, mean = len(samples), np.mean(samples, axis=0)
    margin = math.nan
    if seeds > 1:
        margin = t_quantile(seeds - 1) * np.std(samples, axis=0, ddof=1) / math.sqrt(seeds)
    return Estimate(mean, mean - margin, mean + margin, seeds)


@functools.cache
def t_quantile(degrees: int) -> float:
    """Returns the t for which [-t, t] holds `CONFIDENCE` of Student's t-distribution."""
    # With t = sqrt(degrees) tan(angle), the density is a power of the cosine, on a finite range.
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))


def average(curves: Sequence[Curve]) -> tuple[Curve, Estimate]:
    """Returns the mean of `curves` at equal steps, and the confidence interval of its values.

    The result covers only the steps that all curves cover, since the mean would jump where one
    ends.
    """
    start = max(curve.steps[0] for curve in curves)
    end = min(curve.steps[-1] for curve in curves)
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))
    steps = steps[(start <= steps) & (steps <= end)]
    if len(steps) > MAX_POINTS:
        steps = np.linspace(start, end, MAX_POINTS)
    secs = np.mean([np.interp(steps, c.steps, c.wall_secs) for c in curves], axis=0)
    value = estimate([np.interp(steps, c.steps, c.values) for c in curves])
    return Curve(steps, secs, value.mean), value


def thin(curve: Curve) -> Curve:
    """Averages neighbouring points until at most `MAX_POINTS` remain. Keeps the first and last."""
    length = len(curve.values)
    if length <= MAX_POINTS:
        return curve
    starts = np.r_[0, np.linspace(1, length - 1, MAX_POINTS - 1).astype(int)]
    sizes = np.diff(starts, append=length)
    return Curve(*(np.add.reduceat(column, starts) / sizes for column in curve))
