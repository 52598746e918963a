"""Finds run folders, and reads from each what a report shows."""

import dataclasses
import math
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from distrl.errors import FatalError
from distrl.reporting.curves import Curve, thin
from distrl.storage import lease, records
from distrl.storage.files import Folder, open_folder
from distrl.storage.records import CONFIG, EVALUATIONS, METRICS, RESULT, Record

STEPS, SECS = "steps", "wall_secs"  # The fields of a `Curve` that it can be plotted against.
TRAIN_RETURN, EVAL_RETURN, SUCCESS = "train_return", "eval_return", "final_info/is_success"
PHASES = {
    "startup_secs": "Start-up",
    "wait_secs": "Waiting for actors",
    "compute_secs": "Learning",
    "other_secs": "The rest",
}

type Columns = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """The settings, timings and learning curves of one run."""

    name: str
    settings: Record  # Plain JSON, so that runs of any algorithm and age can be compared.
    state: str  # "finished", "running" or "stopped".
    env_steps: int
    steps: int  # How far its clock has come.
    clock: str  # The unit of the curves' steps: "env_steps" or "train_steps".
    secs: dict[str, float]  # The wall time spent in each of `PHASES`.
    curves: dict[str, Curve]  # By metric. A metric that has no value yet is absent.

    @property
    def finished(self) -> bool:
        """Whether the run has written its result."""
        return self.state == "finished"

    @property
    def seed(self) -> Any:
        """The run's seed, or None if its settings have none."""
        return self.settings.get("seed")

    def latest(self, metric: str) -> float | None:
        """Returns the last recorded value of `metric`, or None if there is none."""
        curve = self.curves.get(metric)
        return float(curve.values[-1]) if curve else None


def load(roots: Sequence[str]) -> list[Run]:
    """Reads every run in or under `roots` once, and names it by its relative path."""
    folders: dict[str, Folder] = {}
    for root in roots:
        if not (found := list(_find(open_folder(root), set()))):
            raise FatalError(f"Found no run in {root}. A run is a folder with distrl's {CONFIG}.")
        folders |= {os.path.realpath(folder.root): folder for folder in found}
    paths = {folder: os.path.abspath(folder.root) for folder in folders.values()}
    parent = os.path.commonpath([os.path.dirname(path) for path in paths.values()])
    return [_read(folder, os.path.relpath(path, parent)) for folder, path in paths.items()]


def _find(folder: Folder, visited: set[str]) -> Iterator[Folder]:
    if (place := os.path.realpath(folder.root)) in visited:  # Links can form a loop.
        return
    visited.add(place)
    names = folder.names_in("")
    # Other programs have a config.json too. One beside a metrics file counts even if damaged.
    if CONFIG in names and (METRICS in names or b'"run_id"' in (folder.read(CONFIG) or b"")):
        yield folder
        return
    for name in names:
        if not name.startswith("."):
            yield from _find(open_folder(folder.path(name)), visited)


def _read(folder: Folder, name: str) -> Run:
    settings = records.read_json(folder, CONFIG) or {}
    if not {"format_version", "run_id", "env_name"} <= settings.keys():
        raise FatalError(f"{folder.path(CONFIG)} is not distrl's. Name only folders of its runs.")
    _, settings, clock = cast(records.SavedRun, records.load_run(folder))

    # The files are read in the reverse of their writing order, so that a live run's files agree.
    result = records.read_json(folder, RESULT)
    if result is not None and not _is_finite(result.get(SECS)):
        raise FatalError(f"{folder.path(RESULT)} has no number for {SECS}.")
    evaluations = _columns(folder, EVALUATIONS, clock, EVAL_RETURN)
    metrics = _columns(
        folder, METRICS, clock, "env_steps", "wait_secs", "compute_secs", TRAIN_RETURN, SUCCESS
    )
    secs = _phases(metrics, result[SECS] if result else 0.0)
    # An evaluation records when its result arrived. Plots use when training reached its policy.
    evaluations[SECS] = np.interp(
        evaluations[clock],
        np.r_[0, metrics[clock]],
        np.r_[secs["startup_secs"], metrics[SECS]],
    )
    sources = {TRAIN_RETURN: metrics, SUCCESS: metrics, EVAL_RETURN: evaluations}
    curves = {}
    for metric, columns in sources.items():
        points = np.array([columns[clock], columns[SECS], columns[metric]])
        if (known := np.isfinite(points).all(axis=0)).any():
            curves[metric] = thin(Curve(*points[:, known]))
    state = "finished" if result else "running" if _is_held(folder) else "stopped"
    env_steps, steps = (int(metrics[key].max(initial=0)) for key in ("env_steps", clock))
    return Run(name, settings, state, env_steps, steps, clock, secs, curves)


def _columns(folder: Folder, name: str, clock: str, *keys: str) -> Columns:
    """Reads columns of the JSON Lines file `name`, sorted by `clock`. Missing values are NaN."""
    keys = tuple(dict.fromkeys((clock, SECS, *keys)))
    values = (line.get(key) for line in records.iter_lines(folder, name) for key in keys)
    try:
        table = np.fromiter(values, float).reshape(-1, len(keys))
    except (TypeError, ValueError, OverflowError):
        raise FatalError(
            f"{folder.path(name)} has something other than a number in one of {', '.join(keys)}."
        ) from None
    if not np.isfinite(table[:, :2]).all():
        raise FatalError(f"{folder.path(name)} has a line without {clock} or {SECS}.")
    return dict(zip(keys, table[np.argsort(table[:, 0], kind="stable")].T, strict=True))


def _phases(metrics: Columns, final_secs: float) -> dict[str, float]:
    """Returns the seconds of wall time that the run spent in each of `PHASES`.

    The first iteration counts as start-up, because the actors load and the update compiles in it.
    """
    startup, latest = map(float, metrics[SECS][[0, -1]]) if len(metrics[SECS]) else (0.0, 0.0)
    wait, compute = (float(np.nansum(metrics[key][1:])) for key in ("wait_secs", "compute_secs"))
    other = max(final_secs, latest) - startup - wait - compute
    return dict(zip(PHASES, (startup, wait, compute, max(other, 0.0)), strict=True))


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _is_held(folder: Folder) -> bool:
    """Returns True if a learner holds an unexpired lease on the run's folder."""
    return time.time() - (lease.holder(folder) or {}).get("renewed", 0) < lease.EXPIRY_SECS
