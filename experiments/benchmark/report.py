"""Turns measurements into rows for a result file, and those rows into tables."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence

import throughput
from contenders import Distrl
from memory import ProcessMemory
from results import Row, today
from search import Choice
from time_to_return import Attempt, median_secs
from workloads import BY_SETTINGS, Workload


def throughput_row(
    workload: Workload, contender: str, choice: Choice, timings: Sequence[throughput.Timing]
) -> Row:
    """Returns a row whose speeds are named after the workload's unit."""
    unit = workload.unit
    rates = [timing.rate(unit) for timing in timings]
    return _row(
        workload,
        contender,
        choice,
        {
            f"{unit}_per_sec": throughput.median_rate(timings, unit),
            f"{unit}_per_sec_range": [min(rates), max(rates)],
            "first_update_secs": statistics.median(t.first_update_secs for t in timings),
            "timings": [dataclasses.asdict(timing) for timing in timings],
        },
    )


def return_row(
    workload: Workload, contender: str, choice: Choice, attempts: Sequence[Attempt]
) -> Row:
    """Returns a row whose `secs` is the median over seeds, or None if that is past the cap."""
    secs = median_secs(attempts)
    return _row(
        workload,
        contender,
        choice,
        {
            "mark": workload.mark,
            "secs": secs if math.isfinite(secs) else None,
            "attempts": [dataclasses.asdict(attempt) for attempt in attempts],
        },
    )


def _row(workload: Workload, contender: str, choice: Choice, measured: Row) -> Row:
    return {
        "task": workload.task,
        "settings": workload.settings,
        "contender": contender,
        "date": today(),
        "distrl_ratio": None,
        **measured,
        "policy_lag": choice.variant.policy_lag,
        "variant": choice.variant.label,
        "command": str(choice.variant.command),
        "flagfile": workload.flags,
        f"probe_{workload.unit}_per_sec": choice.probe,
    }


def with_ratios(rows: Sequence[Row]) -> list[Row]:
    """Sets each peer's `distrl_ratio`: how many times as fast distrl is on the same work."""
    ours = {_work(r): _speed(r) for r in rows if r["contender"] == Distrl.name}

    def ratio(row: Row) -> float | None:
        speed, theirs = ours.get(_work(row)), _speed(row)
        return speed / theirs if speed and theirs and row["contender"] != Distrl.name else None

    return [{**row, "distrl_ratio": ratio(row)} for row in rows]


def _work(row: Row) -> tuple[str, str, float | None]:
    return row["task"], row["settings"], row.get("mark")


def _unit(row: Row) -> str:
    return BY_SETTINGS[row["settings"]][0].unit


def _speed(row: Row) -> float | None:
    if "mark" in row:
        return row["secs"] and 1 / row["secs"]
    return row[f"{_unit(row)}_per_sec"]


def throughput_table(rows: Sequence[Row]) -> str:
    """Formats results of `throughput_row`."""
    return _table(
        [
            {
                "Task": row["task"],
                "Settings": row["settings"],
                "Contender": row["contender"],
                "Per second": f"{_speed(row):,.0f} {_unit(row).replace('_', ' ')}",
                "Range": "{:,.0f}-{:,.0f}".format(*row[f"{_unit(row)}_per_sec_range"]),
                "distrl / peer": _cell("{:.2f}x", row["distrl_ratio"]),
                "First update": f"{row['first_update_secs']:.1f} s",
                "Policy lag": _cell("{}", row["policy_lag"]),
                "Simulator and threads": row["variant"],
            }
            for row in rows
        ]
    )


def return_table(rows: Sequence[Row]) -> str:
    """Formats results of `return_row`."""
    return _table(
        [
            {
                "Task": row["task"],
                "Settings": row["settings"],
                "Contender": row["contender"],
                "Mark": f"{row['mark']:,.0f}",
                "Median": _cell("{:.0f} s", row["secs"]) or "not reached",
                "Each seed": ", ".join(
                    _cell("{:.0f} s", each["secs"]) or f"over {each['cap_secs']:.0f} s"
                    for each in row["attempts"]
                ),
                "Peer / distrl": _cell("{:.2f}x", row["distrl_ratio"]),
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
