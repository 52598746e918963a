"""What the experiments share: distrl's commands, and the files that results go in."""

import json
import pathlib
import re
import subprocess
import sys
from typing import Any

_TIMEOUT_SECS = 3600


def command(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "distrl", *arguments]


def distrl(*arguments: str) -> str:
    """Runs a command to its end, and returns its output."""
    return subprocess.check_output(command(*arguments), text=True, timeout=_TIMEOUT_SECS)


def play(folder: str, episodes: int, *more_flags: str) -> float:
    """The mean return of a run's policy in stock gymnasium."""
    played = distrl("eval", f"--root_dir={folder}", f"--eval_episodes={episodes}", *more_flags)
    return float(re.findall(r"mean return (\S+)", played)[0])


def record(file: str, name: str, result: Any) -> None:
    """Puts one result in a file, beside the others there."""
    path = pathlib.Path(file)
    results = json.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results | {name: result}, indent=2) + "\n")
