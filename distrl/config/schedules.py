"""Parses schedules, which are written like `3e-4 * warmup(1e4) * linear(1, 0)`.

A schedule follows the run's clock. That counts env steps, or train steps if the algorithm's source
is not actors.
"""

import dataclasses
import math
import re
from typing import Self

import numpy as np

from distrl.errors import FatalError

_FORMS = "a number, linear(FROM, TO[, STEPS]), piecewise(STEP:VALUE, ...) or warmup(STEPS)"

# Pairs of a step and a value. A factor is constant before the first pair and after the last.
type _Points = tuple[tuple[float, float], ...]


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A function of the run's clock: a product of piecewise linear factors."""

    factors: tuple[_Points, ...]

    @classmethod
    def parse(cls, text: str, budget: int, flag: str = "") -> Self:
        """Returns the schedule that `text` describes, or raises a `FatalError` that names `flag`.

        `budget` is the length of the run in clock steps, at which `linear(FROM, TO)` reaches TO.
        """
        factors = []
        for factor in text.split("*"):
            try:
                factors.append(_points("".join(factor.lower().split()), budget))
            except ValueError:
                raise FatalError(
                    f"--{flag}: cannot read {factor.strip()!r}. Each factor is {_FORMS}, with "
                    "rising steps and no negative value."
                ) from None
        return cls(tuple(factors))

    def __call__(self, clock: int) -> float:
        lines = map(np.transpose, self.factors)
        return math.prod(float(np.interp(clock, steps, values)) for steps, values in lines)

    @property
    def ceiling(self) -> float:
        """An upper bound on the schedule's values."""
        return math.prod(max(value for _, value in points) for points in self.factors)


def _points(factor: str, budget: int) -> _Points:
    call = re.fullmatch(r"(\w+)\((.*)\)", factor)
    name, arguments = call.groups() if call else ("constant", factor)
    if name == "piecewise":
        pairs = (pair.split(":") for pair in arguments.split(","))
        points = [(float(step), float(value)) for step, value in pairs]
    else:
        match name, [float(argument) for argument in arguments.split(",")]:
            case "constant", [value]:
                points = [(0, value)]
            case "linear", [first, last]:
                points = [(0, first), (budget, last)]
            case "linear", [first, last, steps]:
                points = [(0, first), (steps, last)]
            case "warmup", [steps]:
                points = [(0, 0), (steps, 1)]
            case _:
                raise ValueError(name)
    table = np.array(points)
    if not np.isfinite(table).all() or (table < 0).any() or (np.diff(table[:, 0]) <= 0).any():
        raise ValueError(points)
    return tuple(points)
