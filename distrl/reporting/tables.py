"""Formats the report's numbers as CSV, with a row for each run and a row for each group."""

import csv
import io
import math
from typing import Any

from distrl.reporting import groups
from distrl.reporting.groups import Group, Task
from distrl.reporting.runs import EVAL_RETURN, TRAIN_RETURN, Run
from distrl.storage.records import Record

RETURNS = (EVAL_RETURN, TRAIN_RETURN)


def files(tasks: list[Task]) -> dict[str, bytes]:
    """Returns the contents of runs.csv and groups.csv, by file name."""
    settings = groups.differing([run for task in tasks for run in task.runs])
    pairs = [(task, group) for task in tasks for group in task.groups]
    return {
        "runs.csv": _csv([_run_row(t, g, run, settings) for t, g in pairs for run in g.runs]),
        "groups.csv": _csv([_group_row(task, group) for task, group in pairs]),
    }


def _run_row(task: Task, group: Group, run: Run, settings: list[str]) -> Record:
    return {
        "task": task.name,
        "group": group.label,
        "run": run.name,
        "seed": run.seed,
        "state": run.state,
        "repeat": run not in group.seeds,
        "env_steps": run.env_steps,
        **{metric: run.latest(metric) for metric in RETURNS},
        "wall_secs": round(sum(run.secs.values()), 3),
        **{phase: round(secs, 3) for phase, secs in run.secs.items()},
        **{f"config.{name}": run.settings.get(name) for name in settings},
    }


def _group_row(task: Task, group: Group) -> Record:
    row: Record = {"task": task.name, "group": group.label, "seeds": len(group.seeds)}
    for metric in RETURNS:
        values = group.final(metric) or (None, None, None, 0)
        names = (f"{metric}_{part}" for part in ("mean", "t95_low", "t95_high", "seeds"))
        row |= dict(zip(names, values, strict=True))
    return row


def _csv(rows: list[Record]) -> bytes:
    stream = io.StringIO()
    # Quoting keeps text in one cell even where a spreadsheet splits at semicolons.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(rows[0])
    writer.writerows(map(_cell, row.values()) for row in rows)
    return stream.getvalue().encode(errors="replace")


def _cell(value: Any) -> Any:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = groups.show(value).replace("\0", " ")
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text
