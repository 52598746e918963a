"""What the benchmark and a peer's runner agree on. Needs only the standard library.

A runner takes the flags of `distrl train`, reads those that describe the work, and appends to
`metrics.jsonl` and `eval.jsonl` in `root_dir`, as distrl does. It trains until it is terminated.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

RECENT_EPISODES = 100  # That a `train_return` is the mean of, as in SB3 and distrl.
# Writing a line after every one of many short iterations would slow the peer down.
_SECS_BETWEEN_LINES = 0.05
_WHOLE_NUMBERS = (
    "total_env_steps",
    "num_envs",
    "collect_sequence_length",
    "num_epochs",
    "minibatch_size",
    "memory_size",
    "train_sequence_length",
    "initial_collect_steps",
    "replay_capacity",
    "n_step",
    "eval_episodes",
    "env_threads",  # The runners' own: threads or processes that step environments.
)


def parse_flags(description: str) -> argparse.Namespace:
    """Returns the work. A size has no default, so a flagfile that omits one fails the runner."""
    parser = argparse.ArgumentParser(
        description=description, allow_abbrev=False, argument_default=argparse.SUPPRESS
    )
    parser.add_argument("--root_dir", type=Path, required=True)
    parser.add_argument("--env_name", required=True)
    parser.add_argument("--algorithm", default="ppo")
    parser.add_argument("--network", default=None)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--eval_interval", type=int, default=0)
    parser.add_argument("--learning_rate", type=float, default=3e-4)
    parser.add_argument("--discount_factor", type=float, default=0.99)
    parser.add_argument("--lambda_value", type=float, default=0.95)
    parser.add_argument("--initial_action_std", type=float, default=None)  # In half ranges.
    parser.add_argument("--race", action="store_true", default=False)  # See `sbx_runner`.
    parser.add_argument("--samples_per_insert", type=float)
    for name in _WHOLE_NUMBERS:
        parser.add_argument(f"--{name}", type=int)
    for name in ("actor_fc_layers", "value_fc_layers"):
        parser.add_argument(f"--{name}", type=_layer_sizes)
    return parser.parse_known_args()[0]


class ProgressLog:
    """Writes a run's records. Their `wall_secs` count from the launch of the process."""

    def __init__(self, root_dir: Path) -> None:
        root_dir.mkdir(parents=True, exist_ok=True)
        self._root_dir = root_dir
        self._start = time.monotonic() - _process_age_secs()
        self._next_line_secs = 0.0
        self._paused_secs = 0.0

    def record(self, env_steps: int, **more: float | None) -> None:
        """Notes that `env_steps` steps have been collected and trained on, if any have."""
        wall_secs = time.monotonic() - self._start
        if env_steps and wall_secs >= self._next_line_secs:
            self._next_line_secs = wall_secs + _SECS_BETWEEN_LINES
            self._append("metrics.jsonl", env_steps=env_steps, wall_secs=wall_secs, **more)

    def evaluate(self, play: Callable[[], float], **counts: int) -> None:
        """Notes the return that `play` gives, and how long evaluations have held up training."""
        start = time.monotonic()
        score = play()
        self._paused_secs += time.monotonic() - start
        self._append("eval.jsonl", eval_return=score, paused_secs=self._paused_secs, **counts)

    def _append(self, name: str, **line: float | None) -> None:
        with (self._root_dir / name).open("a") as file:
            file.write(json.dumps(line) + "\n")


def _process_age_secs() -> float:
    # Field 22 is the start time. Field 2, the name in parentheses, may hold spaces.
    start_ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK")


def _layer_sizes(text: str) -> list[int]:
    return [int(size) for size in text.split(",")]
