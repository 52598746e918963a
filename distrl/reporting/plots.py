"""Draws the plots of one task, as PNG and PDF."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from distrl.reporting import canvas, curves
from distrl.reporting.groups import Group, Task
from distrl.reporting.runs import EVAL_RETURN, PHASES, SECS, STEPS, SUCCESS, TRAIN_RETURN

METRICS = {
    TRAIN_RETURN: "Training return",
    EVAL_RETURN: "Evaluation return",
    SUCCESS: "Training success rate",
}
_COLORS = ("#2166c0", "#e0701a", "#12936f", "#c2408f", "#6f54c4", "#a98a00", "#35a5d6", "#7a5240")
_DASHES = ("-", "--", ":", "-.")  # For groups past the last colour.
_PHASE_COLORS = ("#9aa5b1", "#f0b95a", "#33507a", "#d9dee4")


class Plot(NamedTuple):
    """One rendered plot. Its `name` is the stem of its file names."""

    name: str
    title: str
    files: dict[str, bytes]  # The contents of each file, by extension.


def color(index: int) -> str:
    """Returns the colour of the group at `index` in its task."""
    return _COLORS[index % len(_COLORS)]


def draw(task: Task) -> list[Plot]:
    """Returns the task's learning curves, final returns and wall times, where it has the data."""
    with canvas.styled():
        return [
            Plot(name, title, {kind: canvas.save(figure, kind) for kind in ("png", "pdf")})
            for name, title, figure in _figures(task)
        ]


def _figures(task: Task) -> Iterator[tuple[str, str, Figure]]:
    clock = task.runs[0].clock  # All runs of a task have the same.
    recorded = {metric for run in task.runs for metric in run.curves}
    returns = [metric for metric in (EVAL_RETURN, TRAIN_RETURN) if metric in recorded]
    for metric in filter(recorded.__contains__, METRICS):
        for axis, key, words in (
            (STEPS, clock, clock.replace("_", " ")),
            (SECS, SECS, "wall time"),
        ):
            name = f"{metric.rpartition('/')[2]}-by-{key}"
            yield name, f"{METRICS[metric]} against {words}", _curves(task, metric, axis)
    if returns:
        # Evaluation can be turned off, so this plots the kind of return that more runs have.
        metric = max(returns, key=lambda m: sum(m in run.curves for run in task.runs))
        yield "final_return", f"Final {METRICS[metric].lower()}", _final(task, metric)
    if any(run.steps for run in task.runs):
        yield "time", "Where the time went", _time(task)


def _curves(task: Task, metric: str, axis: str) -> Figure:
    shown = [
        (index, group, lines)
        for index, group in enumerate(task.groups)
        if (lines := [run.curves[metric] for run in group.seeds if metric in run.curves])
    ]
    labels = [canvas.wrap(group.label, _seeds(len(lines))) for _, group, lines in shown]
    where = "where every seed has data" if axis == STEPS else "at equal steps, against mean time"
    note = f"Mean and {curves.INTERVAL} {where}. Thin lines are seeds."
    columns = 2 if max(map(len, labels), default=0) <= 36 else 1
    legend = math.ceil(canvas.count_lines(labels) / columns)
    axes = canvas.frame(task, METRICS[metric], note, 2.6, legend, left=0.7)
    handles, bands = [], []
    for index, _, lines in shown:
        middle, mean = curves.average(lines)
        x = getattr(middle, axis)
        style: Any = {"color": color(index), "ls": _DASHES[index // len(_COLORS) % len(_DASHES)]}
        for line in lines:
            marker = "." if len(line.values) == 1 else ""
            axes.plot(getattr(line, axis), line.values, lw=0.7, alpha=0.5, marker=marker, **style)
        marker = "o" if len(x) <= 12 else ""
        handles += axes.plot(x, mean.mean, lw=1.9, marker=marker, ms=3.5, zorder=3, **style)
        bands.append((x, mean, style["color"]))
    # The interval of two or three seeds can be wide enough to flatten every curve.
    bottom, top = axes.get_ylim()
    room = 0 if metric == SUCCESS else (top - bottom) / 4
    for x, mean, shade in bands:
        axes.fill_between(x, mean.low, mean.high, color=shade, alpha=0.13, lw=0)
    axes.set_ylim(*np.clip(axes.get_ylim(), bottom - room, top + room))
    axes.set_xlim(left=0)
    axes.grid(axis="y")
    axes.yaxis.set_major_formatter(canvas.number)
    if axis == STEPS:
        axes.set_xlabel(task.runs[0].clock.replace("_", " ").capitalize())
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    else:
        canvas.time_axis(axes)
    return canvas.with_legend(axes, handles, labels, ncols=columns, handlelength=3)


def _final(task: Task, metric: str) -> Figure:
    means = [group.final(metric) for group in task.groups]
    counts = [_seeds(mean.seeds) if mean else "no final value" for mean in means]
    note = f"Mean and {curves.INTERVAL} over the seeds that finished."
    axes, rows = canvas.rows(task, f"Final {METRICS[metric].lower()}", note, counts)
    for index, (group, mean, y) in enumerate(zip(task.groups, means, rows, strict=True)):
        axes.axhline(y - 0.05, color=canvas.RULE, lw=0.8, zorder=1)
        for run in group.seeds:
            if (value := run.latest(metric)) is not None:
                face = color(index) if run.finished else "none"
                axes.plot(value, y + 0.07, "o", ms=5, color=color(index), mfc=face, alpha=0.65)
        if mean:
            axes.plot([mean.low, mean.high], [y - 0.05] * 2, "|-", lw=1.9, color=color(index))
            axes.plot(mean.mean, y - 0.05, "D", ms=6.5, color=color(index), mec="white")
    axes.set_xlabel("Return")
    axes.xaxis.set_major_formatter(canvas.number)
    marks = {"Mean": ("D", canvas.MUTED), "Finished seed": ("o", canvas.MUTED)}
    if not all(run.finished for run in task.runs):
        marks["Unfinished seed, so far"] = ("o", "none")
    handles = [
        Line2D([], [], ls="", marker=m, ms=5, c=canvas.MUTED, mfc=f) for m, f in marks.values()
    ]
    return canvas.with_legend(axes, handles, list(marks), ncols=len(marks))


def _time(task: Task) -> Figure:
    counts = [_count_timed(group) for group in task.groups]
    axes, rows = canvas.rows(
        task, "Where the time went", "The learner's wall time, as a mean.", counts
    )
    for group, y in zip(task.groups, rows, strict=True):
        secs = np.mean([list(run.secs.values()) for run in group.finished or group.seeds], axis=0)
        axes.barh(y, secs, 0.24, np.cumsum(secs) - secs, color=_PHASE_COLORS)
    axes.set_xlim(0, axes.dataLim.x1 * 1.03)
    canvas.time_axis(axes)
    handles = [Patch(color=each) for each in _PHASE_COLORS]
    return canvas.with_legend(axes, handles, list(PHASES.values()), ncols=len(PHASES))


def _count_timed(group: Group) -> str:
    if group.finished:
        return f"{len(group.finished)} finished"
    return f"{len(group.seeds)} unfinished, so far"


def _seeds(count: int) -> str:
    return f"{count} seeds" if count > 1 else "1 seed, no interval"
