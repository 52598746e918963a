"""Builds a whole report: loads the runs, draws the plots, and writes the files."""

import re
from collections.abc import Sequence

from distrl.reporting import groups, output, page, plots, runs, tables
from distrl.storage.files import open_folder

PAGE = "index.html"


def write(roots: Sequence[str], out: str) -> str:
    """Writes a report on the runs in or under `roots` to `out`. Returns its page's path."""
    tasks = groups.by_task(runs.load(roots))
    figures = [
        [plot._replace(name=f"{prefix}-{plot.name}") for plot in plots.draw(task)]
        for task, prefix in zip(tasks, _prefixes(tasks), strict=True)
    ]
    sheets = tables.files(tasks)
    images = {
        f"{plot.name}.{kind}": data
        for each in figures
        for plot in each
        for kind, data in plot.files.items()
    }
    folder = open_folder(out)
    output.replace(folder, images | sheets | {PAGE: page.render(tasks, figures, sheets)})
    return folder.path(PAGE)


def _prefixes(tasks: list[groups.Task]) -> list[str]:
    """Returns a distinct file name prefix for each task."""
    stems = ["-".join(re.findall("[a-z0-9]+", task.name.lower()))[:60] or "task" for task in tasks]
    return [
        f"{stem}.{stems[:n].count(stem) + 1}" if stems.count(stem) > 1 else stem
        for n, stem in enumerate(stems)
    ]
