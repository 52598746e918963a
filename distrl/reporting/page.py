"""Renders the report as one HTML page that embeds its plots and tables and has no scripts."""

import base64
import html
import mimetypes
from collections.abc import Iterable, Sequence

import distrl
from distrl.reporting import curves, groups, plots
from distrl.reporting.groups import Group, Task
from distrl.reporting.plots import Plot
from distrl.reporting.runs import PHASES, Run
from distrl.reporting.stylesheet import STYLESHEET
from distrl.reporting.tables import RETURNS

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_NONE = "\N{EN DASH}"
_RETURN_HEADS = [plots.METRICS[metric] for metric in RETURNS]
_METHOD = (
    "A group is the runs of one task that differ only in seed, or in settings that cannot "
    "affect learning. Runs that repeat a seed count once.",
    f"Bands and brackets are the {curves.INTERVAL} of the mean over a group's seeds. One seed "
    "gets no interval. A very wide band runs off its plot.",
    "Seeds are averaged at equal steps, and only as far as all of them have come. Against "
    "wall time, that mean stands at the mean time they took. Final returns count only finished "
    "runs.",
    "Training return is the mean of each environment's latest episodes, with exploration. "
    "Evaluation return is the greedy policy's, placed at the time training reached that policy.",
    "Start-up lasts until the first iteration ends, so it includes compiling. The rest includes "
    "the last evaluation. The time for which a resumed run was stopped does not count.",
)


class Html(str):
    """A string of markup. `_tag` treats any other string as text, and escapes it."""


def render(tasks: list[Task], figures: list[list[Plot]], tables: dict[str, bytes]) -> bytes:
    """Returns the page in UTF-8. `figures` holds each task's plots, and `tables` the CSV files."""
    runs = [run for task in tasks for run in task.runs]
    title = tasks[0].name if len(tasks) == 1 else _count(len(tasks), "task")
    facts = [
        _count(len(runs), "run"),
        _count(sum(len(task.groups) for task in tasks), "group"),
        _count(sum(run.env_steps for run in runs), "env step"),
    ]
    head = (
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        Html('<link rel="icon" href="data:,">'),
        _tag("title", f"{title}: distrl report"),
        _tag("style", Html(STYLESHEET)),
    )
    links = [_tag("a", task.name, href=f"#task-{n}") for n, task in enumerate(tasks)]
    header = _tag(
        "header",
        _tag("p", "distrl report", class_="kicker"),
        _tag("h1", title),
        _tag("p", " · ".join(facts)),
        _tag("nav", *links * (len(tasks) > 1), *(_download(n, n, tables[n]) for n in tables)),
    )
    sections = [
        _tag(
            "section",
            _tag("h2", task.name) if len(tasks) > 1 else "",
            *_task(task, figures[n]),
            id=f"task-{n}",
        )
        for n, task in enumerate(tasks)
    ]
    footer = _tag(
        "footer",
        _tag("h3", "How to read this"),
        _tag("ul", *(_tag("li", sentence) for sentence in _METHOD)),
        _tag("p", f"Made by distrl {distrl.__version__}."),
    )
    page = _tag("html", _tag("head", *head), _tag("body", header, *sections, footer), lang="en")
    return f"<!doctype html>\n{page}\n".encode(errors="replace")


def _task(task: Task, figures: list[Plot]) -> Iterable[Html]:
    if unfinished := sum(not run.finished for run in task.runs):
        text = f"Unfinished: {unfinished} of {_count(len(task.runs), 'run')}."
        yield _tag("p", f"{text} Final returns count only finished runs.", class_="notice")
    yield _tag("h3", "Final returns", _tag("small", f"mean [{curves.INTERVAL}]"))
    rows = [
        [_swatch(n, g.label), _finished(g), *(_estimate(g.final(metric)) for metric in RETURNS)]
        for n, g in enumerate(task.groups)
    ]
    yield _table(["Group", "Seeds finished", *_RETURN_HEADS], rows)
    yield _tag("div", *map(_figure, figures), class_="plots")
    yield from _settings(task)
    yield _tag("h3", "Runs", _tag("small", "latest returns, and shares of wall time"))
    head = ["Run", "Seed", "State", "Env steps", "Evaluation", "Training", "Wall time"]
    head += PHASES.values()
    yield _table(head, [_run(n, g, run) for n, g in enumerate(task.groups) for run in g.runs])


def _settings(task: Task) -> Iterable[Html]:
    yield _tag("h3", "Settings that differ")
    names = groups.differing(task.runs)
    if names:
        rows = [
            [_swatch(n, _count(len(group.runs), "run")), *(_values(group, name) for name in names)]
            for n, group in enumerate(task.groups)
        ]
        yield _table(["Group", *names], rows, "settings")
    else:
        yield _tag("p", "None, other than the seed.")
    shared = [
        _tag("li", _tag("code", f"{name}={groups.show(value)}"))
        for name, value in task.runs[0].settings.items()
        if name not in (*names, "seed")
    ]
    yield _tag("details", _tag("summary", "Settings that all share"), _tag("ul", *shared))


def _values(group: Group, name: str) -> str:
    values = (groups.show(r.settings[name]) if name in r.settings else _NONE for r in group.runs)
    return " / ".join(dict.fromkeys(values))


def _run(index: int, group: Group, run: Run) -> list[str]:
    secs = sum(run.secs.values())
    return [
        _swatch(index, run.name),
        groups.show(run.seed) + ("" if run in group.seeds else " (repeat)"),
        _tag("span", run.state, class_=run.state),
        f"{run.env_steps:,}",
        *(_number(run.latest(metric)) for metric in RETURNS),
        f"{secs:,.1f} s",
        *(f"{part / secs:.0%}" if secs else _NONE for part in run.secs.values()),
    ]


def _figure(plot: Plot) -> Html:
    png, pdf = f"{plot.name}.png", f"{plot.name}.pdf"
    image = Html(f'<img alt="{html.escape(plot.title)}" src="{_uri(png, plot.files["png"])}">')
    caption = _tag("figcaption", _tag("span", png), _download("PDF", pdf, plot.files["pdf"]))
    return _tag("figure", image, caption)


def _finished(group: Group) -> str:
    return f"{len(group.finished)} of {len(group.seeds)}"


def _estimate(value: curves.Estimate | None) -> str:
    if value is None:
        return _NONE
    interval = f"[{_number(float(value.low))}, {_number(float(value.high))}]"
    remark = _tag("small", interval if value.seeds > 1 else "one seed")
    return _tag("span", _tag("b", _number(float(value.mean))), " ", remark)


def _number(value: float | None) -> str:
    if value is None:
        return _NONE
    text = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return text.replace("-", "\N{MINUS SIGN}")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _swatch(index: int, text: str) -> Html:
    return _tag("span", _tag("i", style=f"background:{plots.color(index)}"), text)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "figures") -> Html:
    top = _tag("thead", _tag("tr", *(_tag("th", cell) for cell in head)))
    body = _tag("tbody", *(_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows))
    return _tag("div", _tag("table", top, body), class_=f"table {kind}")


def _download(text: str, name: str, data: bytes) -> Html:
    return _tag("a", text, download=name, href=_uri(name, data))


def _uri(name: str, data: bytes) -> str:
    return f"data:{mimetypes.guess_type(name)[0]};base64,{base64.b64encode(data).decode()}"


def _tag(name: str, *children: str, **attributes: str) -> Html:
    opening = "".join(f' {key.rstrip("_")}="{html.escape(v)}"' for key, v in attributes.items())
    content = "".join(each if isinstance(each, Html) else html.escape(each) for each in children)
    return Html(f"<{name}{opening}>{content}</{name}>")
