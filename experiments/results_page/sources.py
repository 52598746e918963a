"""Reads the result files."""

import json
import pathlib
from typing import Any

EXPERIMENTS = pathlib.Path(__file__).resolve().parents[1]
type Row = dict[str, Any]

NAMES = {
    "distrl": "distrl",
    "sbx": "SBX",
    "sb3": "SB3",
    "rl_games": "rl_games",
    "rllib": "RLlib",
    "tf_agents": "TF-Agents",
}


def load(name: str) -> Any:
    return json.loads((EXPERIMENTS / f"results/{name}.json").read_text(encoding="utf-8-sig"))


def comparisons(name: str, *settings: str) -> list[tuple[Row, Row | None]]:
    """For each of the benchmark's tasks with these settings: distrl, and the fastest peer."""
    rows, pairs = load(name)["results"], []
    for wanted in settings:
        for ours in (r for r in rows if (r["settings"], r["contender"]) == (wanted, "distrl")):
            peers = (row for row in rows if _work(row) == _work(ours) and row is not ours)
            pairs.append((ours, min(peers, key=lambda r: r["distrl_ratio"] or 1e9, default=None)))
    return pairs


def _work(row: Row) -> tuple[str, str, float | None]:
    return row["settings"], row["task"], row.get("mark")


def short(task: str) -> str:
    return task.rpartition(":")[2].rpartition("/")[2].partition("-")[0]
