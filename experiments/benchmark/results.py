"""Result files, to which any subset of the workloads and contenders can be added."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import machine
from errors import BenchmarkError

type Row = dict[str, Any]


class ResultFile:
    """One machine's rows, one for each task, settings and contender."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._machine = machine.describe()
        try:
            saved = json.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else None
            self.rows: list[Row] = saved["results"] if saved else []
            self._versions = saved["versions"] if saved else {}
            if saved and saved["machine"] != self._machine:
                raise BenchmarkError(f"{path} is from another machine; name a new --output.")
        except (ValueError, KeyError, TypeError):
            raise BenchmarkError(f"{path} is not a result file; name a new --output.") from None

    def add(self, rows: Sequence[Row], versions: Mapping[str, Mapping[str, str]]) -> None:
        """Takes `rows` in place of those that measured the same thing."""
        by_key = {(r["task"], r["settings"], r.get("contender")): r for r in [*self.rows, *rows]}
        self.rows = list(by_key.values())
        self._versions |= versions

    def save(self) -> None:
        header = {"date": today(), "machine": self._machine, "versions": self._versions}
        write_json(self.path, {**header, "results": self.rows})


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    """Replaces `path` in one step, so that an interruption leaves the earlier contents."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.tmp")
    draft.write_text(json.dumps(_rounded(document), indent=2) + "\n")
    draft.replace(path)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return round(value, 3) if isinstance(value, float) else value
