"""What the benchmark and a peer's runner agree on. Needs only the standard library.

A runner takes the flags of `distrl train` that describe the work, and appends a line to
`root_dir/metrics.jsonl` after each update, as distrl does. It trains until it is terminated.
"""

import argparse
import json
import os
import time
from pathlib import Path


def flag_parser(description: str) -> argparse.ArgumentParser:
    """Returns a parser of the flags that every runner takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--root_dir", type=Path, required=True)
    parser.add_argument("--env_name", required=True)
    for name in (
        "total_env_steps",
        "num_envs",
        "collect_sequence_length",
        "num_epochs",
        "minibatch_size",
    ):
        parser.add_argument(f"--{name}", type=int, required=True)
    for name in ("actor_fc_layers", "value_fc_layers"):
        parser.add_argument(f"--{name}", type=_layer_sizes, required=True)
    return parser


class ProgressLog:
    """Writes `metrics.jsonl`. Its `wall_secs` count from the launch of the process."""

    def __init__(self, root_dir: Path) -> None:
        root_dir.mkdir(parents=True, exist_ok=True)
        self._path = root_dir / "metrics.jsonl"
        self._start = time.monotonic() - _process_age_secs()

    def record(self, env_steps: int) -> None:
        """Notes that `env_steps` steps have been collected and trained on, if any have."""
        if env_steps:
            line = {"env_steps": env_steps, "wall_secs": time.monotonic() - self._start}
            with self._path.open("a") as file:
                file.write(json.dumps(line) + "\n")


def _process_age_secs() -> float:
    # Field 22 is the start time. Field 2, the name in parentheses, may hold spaces.
    start_ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK")


def _layer_sizes(text: str) -> list[int]:
    return [int(size) for size in text.split(",")]
