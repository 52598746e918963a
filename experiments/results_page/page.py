"""Fills in template.md, where `$name` stands for the table or the figure of that name."""

import collections
import pathlib
import re

from experiments.results_page import tables
from experiments.results_page.sources import EXPERIMENTS, load

PATH = EXPERIMENTS.parent / "docs/results.md"


def render() -> str:
    figures = _figures()

    def filled(match: re.Match[str]) -> str:
        return figures.get(match[1]) or _markdown(getattr(tables, match[1])())

    template = pathlib.Path(__file__).with_name("template.md").read_text(encoding="utf-8")
    return re.sub(r"\$(\w+)", filled, template)


def _figures() -> dict[str, str]:
    soak, faults = load("soak"), collections.Counter()
    for name, count in soak["faults"].items():
        faults[name.partition(":")[0]] += count
    machine = "{usable_cores} {cpu} cores, {memory_gb:.0f} GB, {system}, Python {python}"
    return {
        "machine": machine.format(**load("time_to_return")["machine"]),
        "memory_version": load("memory")["versions"]["distrl"]["distrl"],
        "test_minutes": f"{load('waits')['test_secs'] / 60:.0f}",
        "times_raw_size": f"{load('scaling')['replay']['times_raw_size']:.1f}",
        "soak": f"{soak['total_faults']} faults in {len(soak['runs'])} runs ("
        + ", ".join(f"{name}: {count}" for name, count in faults.items())
        + ")",
    }


def _markdown(table: tables.Table) -> str:
    heading, *rows = table
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])
