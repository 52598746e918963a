"""What all plots share: their style, title, legend and axes."""

import contextlib
import io
import re
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from distrl.reporting.groups import Task

_INK, MUTED, RULE = "#1c2430", "#5d6877", "#e6e9ee"
_STYLE = {
    "text.parse_math": False,  # A $ in a setting is a dollar sign.
    "text.color": _INK,
    "font.size": 9,
    "axes.axisbelow": True,
    "axes.edgecolor": "#b8c0ca",
    "axes.labelcolor": MUTED,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": RULE,
    "xtick.color": "#b8c0ca",
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "ytick.left": False,
    "legend.borderaxespad": 0,
    "legend.borderpad": 0,
    "legend.frameon": False,
    "savefig.dpi": 160,
}
# These sizes are in inches. Placing the parts by hand takes half the time of a layout engine.
_WIDTH, _MARGIN, _LINE, _HEADER, _AXIS_LABELS = 6.4, 0.2, 0.19, 0.8, 0.58
_LABEL_COLUMNS = 68


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Applies the report's style in place of the user's matplotlibrc. Draw and save inside it."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page has the text in full.
        yield


def frame(task: Task, title: str, note: str, height: float, legend: int, left: float) -> Axes:
    """Returns the axes of a new figure, below a title and `note` and above `legend` blank lines.

    The `height` of the axes and their `left` margin are in inches.
    """
    below = _AXIS_LABELS + legend * _LINE + _MARGIN / 2
    title = wrap(f"{title}: {task.name}", columns=60, lines=3)
    header = _HEADER + title.count("\n") * _LINE
    total = header + height + below
    figure = Figure((_WIDTH, total))
    top = total - header
    inches = figure.dpi_scale_trans
    figure.text(_MARGIN, top + 0.47, title, size=11, weight="bold", transform=inches)
    figure.text(_MARGIN, top + 0.25, note, size=8.5, color=MUTED, transform=inches)
    width = _WIDTH - left - 1.5 * _MARGIN
    axes = figure.add_axes((left / _WIDTH, below / total, width / _WIDTH, height / total))
    axes.locator_params(nbins=6, steps=[1, 2, 2.5, 5, 10])
    return axes


def rows(task: Task, title: str, note: str, counts: list[str]) -> tuple[Axes, np.ndarray]:
    """Returns axes with a labelled row for each group, and each row's y in inches from the top."""
    labels = [wrap(group.label, count) for group, count in zip(task.groups, counts, strict=True)]
    ends = np.cumsum([count_lines([label]) * _LINE + 0.42 for label in labels])
    axes = frame(task, title, note, ends[-1], legend=1, left=1.5 * _MARGIN)
    axes.set(ylim=(ends[-1], 0), yticks=[])
    axes.grid(axis="x")
    backing = {"color": "white", "pad": 1}
    for label, end in zip(labels, ends, strict=True):
        axes.text(
            0, end - 0.43, label, va="bottom", transform=axes.get_yaxis_transform(), bbox=backing
        )
    return axes, ends - 0.26


def with_legend(axes: Axes, handles: list[Any], labels: list[str], **options: Any) -> Figure:
    """Adds a legend at the bottom left of the figure that holds `axes`, and returns the figure."""
    figure: Any = axes.figure
    place = {"bbox_to_anchor": (_MARGIN, 0.7 * _MARGIN), "bbox_transform": figure.dpi_scale_trans}
    figure.legend(handles, labels, loc="lower left", **place, **options)
    return figure


def time_axis(axes: Axes) -> None:
    """Labels an x axis whose data are in seconds with seconds, minutes or hours, as fits best."""
    longest = axes.get_xlim()[1]
    unit, secs = ("h", 3600) if longest > 10_800 else ("min", 60) if longest > 300 else ("s", 1)
    ticks = ticker.MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, longest / secs)
    ticks = [tick for tick in ticks if tick * secs <= longest]
    axes.set_xticks([tick * secs for tick in ticks], [number(tick) for tick in ticks])
    axes.set_xlabel(f"Wall time ({unit})")


def number(value: float, _: object = None) -> str:
    """Formats a tick label. The ignored argument is the tick position that Matplotlib passes."""
    return f"{round(value, 10) + 0:,.7g}".replace("-", "\N{MINUS SIGN}")


def wrap(text: str, remark: str = "", columns: int = _LABEL_COLUMNS, lines: int = 4) -> str:
    """Wraps `text` to at most `lines` lines, and appends any `remark` in parentheses."""
    text = re.sub(r"[\x00-\x1f\ud800-\udfff]", " ", text)  # No font can draw these characters.
    text = textwrap.fill(text, columns, max_lines=lines, placeholder="…")
    if not remark:
        return text
    fits = len(text.rpartition("\n")[2] + remark) <= columns + 8
    return text + (" " if fits else "\n") + f"({remark})"


def count_lines(labels: list[str]) -> int:
    """Returns the total number of lines in `labels`."""
    return sum(label.count("\n") + 1 for label in labels)


def save(figure: Figure, kind: str) -> bytes:
    """Returns the figure as the bytes of a file in the format `kind`, such as "png"."""
    stream = io.BytesIO()
    # Without a date, the same runs give the same files.
    figure.savefig(stream, format=kind, metadata={"CreationDate": None})
    return stream.getvalue()
