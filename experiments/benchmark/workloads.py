"""The work that every contender is given: a task and a flagfile of settings."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import layout


@dataclasses.dataclass(frozen=True)
class Workload:
    """A gymnasium task, and the name of a flagfile in `experiments/flags`."""

    task: str
    settings: str

    @property
    def flagfile(self) -> Path:
        return layout.FLAGFILES / f"{self.settings}.flags"

    @property
    def flags(self) -> Mapping[str, str]:
        """The flagfile's `--name=value` lines. Peers get them too, so the work is written once."""
        lines = (line.strip() for line in self.flagfile.read_text().splitlines())
        pairs = (line[2:].partition("=") for line in lines if line.startswith("--"))
        return {name: value for name, _, value in pairs}

    def __str__(self) -> str:
        return f"{self.task} {self.settings}"


def known_settings() -> list[str]:
    """Returns the names that `Workload.settings` can take."""
    return sorted(path.stem for path in layout.FLAGFILES.glob("*.flags"))
