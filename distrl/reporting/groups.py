"""Sorts runs into tasks, and each task's runs into groups that are seeds of one experiment."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from distrl.algorithms import resolve
from distrl.algorithms.settings import presets
from distrl.config import settings
from distrl.reporting import curves
from distrl.reporting.runs import Run
from distrl.storage.records import Record

TASK_SETTINGS = ("env_name", "env_kwargs")
# These settings cannot change what is learned, apart from rounding. Any other setting splits a
# group, because a needless split is easy to notice, and an average of two experiments is not.
NEUTRAL_SETTINGS = frozenset(
    {
        "checkpoint_interval_secs",
        "checkpoints_at",
        "debug_summaries",
        "eval_episodes",
        "eval_interval",
        "eval_video",
        "learner_threads",
        "num_actors",
        "policy_save_interval",
        "preset",  # The settings that a preset gave are recorded, and compared, one by one.
        "step_timeout_secs",
        "summarize_grads_and_vars",
        "summary_interval",
        "tpu",
    }
)


@dataclasses.dataclass(frozen=True)
class Group:
    """The runs of one task that differ only in seed or in `NEUTRAL_SETTINGS`."""

    label: str
    runs: list[Run]
    # One run for each seed, since repeats add no evidence: a finished one if any, then the longest.
    seeds: list[Run]

    @property
    def finished(self) -> list[Run]:
        """The runs in `seeds` that have finished."""
        return [run for run in self.seeds if run.finished]

    def final(self, metric: str) -> curves.Estimate | None:
        """Returns the mean last value of `metric` over finished seeds, or None if none has one."""
        values = [value for run in self.finished if (value := run.latest(metric)) is not None]
        return curves.estimate(values) if values else None


@dataclasses.dataclass(frozen=True)
class Task:
    """The groups of runs that share an environment, its arguments and a clock."""

    name: str
    groups: list[Group]

    @property
    def runs(self) -> list[Run]:
        """The runs of all groups, including those that repeat a seed."""
        return [run for group in self.groups for run in group.runs]


def by_task(runs: Iterable[Run]) -> list[Task]:
    """Returns the tasks of `runs`, sorted by name, each with its runs sorted into groups."""
    tasks = _split(runs, _task_name)
    return [Task(name, _groups(tasks[name])) for name in sorted(tasks, key=_natural)]


def differing(runs: Sequence[Run]) -> list[str]:
    """Returns the names of the settings, other than task and seed, that differ among `runs`."""
    values = _values(run.settings for run in runs)
    return [
        name
        for name in values
        if name not in (*TASK_SETTINGS, "seed")
        and (len(values[name]) > 1 or any(name not in run.settings for run in runs))
    ]


def show(value: Any) -> str:
    """Formats a JSON value as it would be typed after its flag. Equal values give equal text."""
    if isinstance(value, list) and value and all(type(each) is int for each in value):
        return settings.show(tuple(value))
    if isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True, ensure_ascii=False)
    return settings.show(value).removesuffix(".0" if isinstance(value, float) else "")


def _task_name(run: Run) -> str:
    """Names a run's task. Runs on different clocks cannot share an axis, so their tasks differ."""
    words = [show(run.settings[name]) for name in TASK_SETTINGS if run.settings.get(name)]
    return " ".join(words + ["by train steps"] * (run.clock == "train_steps"))


def _groups(runs: list[Run]) -> list[Group]:
    names = [name for name in differing(runs) if name not in NEUTRAL_SETTINGS]
    members = list(_split(runs, lambda run: _label(run, names)).values())
    # Labels omit settings that differ only by being absent from some runs, if they stay distinct.
    values = _values(run.settings for run in runs)
    contested = [name for name in names if len(values[name]) > 1]
    if len({_label(first, contested) for first, *_ in members}) == len(members):
        names = contested
    if implied := {name for name in names if _preset_implies(name, runs)}:
        names = ["preset", *(name for name in names if name not in implied)]
    fallback = "All runs" if len(members) == 1 else "Other runs"
    groups = [_group(_label(each[0], names) or fallback, each) for each in members]
    return sorted(groups, key=lambda group: _natural(group.label))


def _preset_implies(name: str, runs: list[Run]) -> bool:
    """Returns True if the runs' presets explain their values of the setting `name`.

    Some run's preset must set it, and each run must have its preset's value or else PPO's default.
    """
    defaults = resolve.from_dict({}).to_dict()
    taken = [presets.PRESETS.get(show(run.settings.get("preset")), {}) for run in runs]
    return any(name in preset for preset in taken) and all(
        name not in run.settings or show(run.settings[name]) == show((defaults | preset)[name])
        for run, preset in zip(runs, taken, strict=True)
    )


def _group(label: str, runs: list[Run]) -> Group:
    runs = sorted(runs, key=lambda run: _natural(f"{run.seed} {run.name}"))
    repeats = _split(runs, lambda run: show(run.seed)).values()
    seeds = [max(each, key=lambda run: (run.finished, run.steps)) for each in repeats]
    return Group(label, runs, seeds)


def _label(run: Run, names: list[str]) -> str:
    names = sorted(names, key=lambda name: name != "algorithm")
    return ", ".join(f"{name}={show(run.settings[name])}" for name in names if name in run.settings)


def _values(configs: Iterable[Record]) -> dict[str, set[str]]:
    values: dict[str, set[str]] = {}
    for config in configs:
        for name, value in config.items():
            values.setdefault(name, set()).add(show(value))
    return values


def _split(runs: Iterable[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    parts: dict[str, list[Run]] = {}
    for run in runs:
        parts.setdefault(key(run), []).append(run)
    return parts


def _natural(text: str) -> list[Any]:
    """Returns a sort key that orders the numbers within a text by value."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
