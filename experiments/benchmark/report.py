"""Turns measurements into rows for the result file, and those rows into tables."""

import dataclasses
import json
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import machine
from contenders import Distrl
from memory import ProcessMemory
from throughput import Entry

Row = dict[str, Any]


def throughput_rows(entries: Sequence[Entry]) -> list[Row]:
    """Returns a row per entry. A peer's row has distrl's median over its own as `distrl_ratio`."""
    ours = {e.workload: _median_rate(e) for e in entries if e.contender.name == Distrl.name}
    rows = []
    for entry in entries:
        rates = [timing.env_steps_per_sec for timing in entry.timings]
        compared = entry.contender.name != Distrl.name and entry.workload in ours
        rows.append(
            {
                "task": entry.workload.task,
                "settings": entry.workload.settings,
                "contender": entry.contender.name,
                "env_steps_per_sec": _median_rate(entry),
                "env_steps_per_sec_range": [min(rates), max(rates)],
                "distrl_ratio": ours[entry.workload] / _median_rate(entry) if compared else None,
                "first_update_secs": statistics.median(t.first_update_secs for t in entry.timings),
                "policy_lag": entry.variant.policy_lag,
                "variant": entry.variant.label,
                "command": str(entry.variant.command),
                "flagfile": entry.workload.flags,
                "probe_env_steps_per_sec": entry.probe,
                "timings": [dataclasses.asdict(timing) for timing in entry.timings],
            }
        )
    return rows


def throughput_table(rows: Sequence[Row]) -> str:
    """Formats the result of `throughput_rows`."""
    return _table(
        [
            {
                "Task": row["task"],
                "Settings": row["settings"],
                "Contender": row["contender"],
                "Env steps/s": f"{row['env_steps_per_sec']:,.0f}",
                "Range": "{:,.0f}-{:,.0f}".format(*row["env_steps_per_sec_range"]),
                "distrl / peer": _cell("{:.2f}x", row["distrl_ratio"]),
                "First update": f"{row['first_update_secs']:.1f} s",
                "Policy lag": _cell("{}", row["policy_lag"]),
                "Simulator and threads": row["variant"],
            }
            for row in rows
        ]
    )


def memory_rows(processes: Sequence[ProcessMemory]) -> list[Row]:
    """Returns a row per process."""
    return [{**dataclasses.asdict(p), "growth_mb": p.growth_mb} for p in processes]


def memory_table(rows: Sequence[Row]) -> str:
    """Formats the result of `memory_rows`."""
    return _table(
        [
            {
                "Process": row["name"],
                "Peak": _cell("{:.0f} MB", row["peak_mb"]),
                "First tenth": _cell("{:.0f} MB", row["first_tenth_mb"]),
                "Last tenth": _cell("{:.0f} MB", row["last_tenth_mb"]),
                "Growth": _cell("{:+.1f} MB", row["growth_mb"]),
            }
            for row in rows
        ]
    )


def write(path: Path, result: Mapping[str, Any]) -> None:
    """Writes `result` as JSON, with the date and the machine."""
    today = time.strftime("%Y-%m-%d", time.gmtime())
    document = {"date": today, "machine": machine.describe(), **result}
    path.write_text(json.dumps(_rounded(document), indent=2) + "\n")


def _median_rate(entry: Entry) -> float:
    return statistics.median(timing.env_steps_per_sec for timing in entry.timings)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return round(value, 3) if isinstance(value, float) else value


def _cell(template: str, value: float | None) -> str:
    return "" if value is None else template.format(value)


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    """Returns an aligned Markdown table whose columns are the rows' keys."""
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0]}
    header = {name: name for name in widths}
    rule = {name: "-" * width for name, width in widths.items()}
    return "\n".join(
        "| " + " | ".join(row[name].ljust(width) for name, width in widths.items()) + " |"
        for row in [header, rule, *rows]
    )
