"""Means over seeds, of numbers and of curves, with their confidence intervals."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
INTERVAL = f"{CONFIDENCE:.0%} Student-t interval"
MAX_POINTS = 400  # About what a plot can show.


class Curve(NamedTuple):
    """At least one point. All are finite, and in order of env steps."""

    steps: np.ndarray
    wall_secs: np.ndarray
    values: np.ndarray


class Estimate(NamedTuple):
    """A mean and its interval. One seed has no interval, so its ends are NaN."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seeds: int


def estimate(samples: Sequence[float] | Sequence[np.ndarray]) -> Estimate:
    """From one sample for each seed."""
    seeds, mean = len(samples), np.mean(samples, axis=0)
    margin = math.nan
    if seeds > 1:
        margin = t_quantile(seeds - 1) * np.std(samples, axis=0, ddof=1) / math.sqrt(seeds)
    return Estimate(mean, mean - margin, mean + margin, seeds)


@functools.cache
def t_quantile(degrees: int) -> float:
    """The t within which, either side of 0, Student's distribution has `CONFIDENCE` of its mass."""
    # With t = sqrt(degrees) tan(angle), the density is a power of the cosine, on a finite range.
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))


def average(curves: Sequence[Curve]) -> tuple[Curve, Estimate]:
    """The mean value and time at equal env steps, and the value's interval.

    Covers only the steps that all curves do: a mean of changing members jumps as one ends.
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
    """Averages neighbours down to `MAX_POINTS`. The first and last points stay as they are."""
    length = len(curve.values)
    if length <= MAX_POINTS:
        return curve
    starts = np.r_[0, np.linspace(1, length - 1, MAX_POINTS - 1).astype(int)]
    sizes = np.diff(starts, append=length)
    return Curve(*(np.add.reduceat(column, starts) / sizes for column in curve))
