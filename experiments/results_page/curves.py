"""Plots PPO's training return: against time beside the peers, and against env steps."""

import pathlib

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from distrl.reporting import canvas, plots
from experiments.results_page.sources import NAMES, Row, comparisons, short

_STEPS, _SECS = 0, 1  # Places in a point of a curve.
_COLUMNS = 3


def draw(folder: pathlib.Path) -> None:
    pairs = comparisons("time_to_return", "ppo_return")
    with canvas.styled():
        by_time = _grid([pair for pair in pairs if pair[1]], _SECS, "Seconds from launch")
        by_steps = _grid([(ours, None) for ours, _ in pairs], _STEPS, "Env steps")
        (folder / "by_time.png").write_bytes(canvas.save(by_time, "png"))
        (folder / "by_steps.png").write_bytes(canvas.save(by_steps, "png"))


def _grid(pairs: list[tuple[Row, Row | None]], x: int, label: str) -> Figure:
    rows = -(-len(pairs) // _COLUMNS)
    figure = Figure((9, 2.3 * rows), layout="constrained")
    figure.supylabel("Training return", color=canvas.MUTED, size=9)
    for number, (ours, peer) in enumerate(pairs, start=1):
        axes = figure.add_subplot(rows, _COLUMNS, number)
        axes.set_title(short(ours["task"]), loc="left", weight="bold")
        _seeds(axes, ours, x, plots.color(0))
        if peer:
            _seeds(axes, peer, x, plots.color(1))
            axes.legend(loc="best", borderaxespad=0.3)
        if x == _SECS:
            axes.axhline(ours["mark"], color=canvas.MUTED, lw=0.8, ls="--")
        axes.set(xlabel=label, xlim=(0, None))
        axes.grid(axis="y")
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.yaxis.set_major_formatter(canvas.number)
    return figure


def _seeds(axes: Axes, row: Row, x: int, color: str) -> None:
    for attempt in row["attempts"]:
        columns = list(zip(*attempt["curve"], strict=True))
        (line,) = axes.plot(columns[x], columns[-1], color=color, lw=1.1, alpha=0.8)
    line.set_label(NAMES[row["contender"]])
