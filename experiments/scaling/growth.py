"""How time and memory grow with the size of the work, and what a full replay buffer takes."""

import json
import pathlib
import statistics
import subprocess
import tempfile
import time
from typing import Any

import gymnasium
import numpy as np
import psutil

from experiments import running

_BASE = {"num_envs": 32, "collect_sequence_length": 64, "width": 200}
_HALF_CHEETAH_BYTES = 4 * (17 + 6 + 1 + 17) + 2  # A transition, in float32 and two flags.


class Wide(gymnasium.Env):
    """Costs almost nothing itself, so that what grows is distrl."""

    action_space = gymnasium.spaces.Box(-1, 1, (4,))

    def __init__(self, width: int) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (width,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        return self.np_random.random(self.observation_space.shape, np.float32), {}

    def step(self, action: np.ndarray) -> tuple:
        return self.reset()[0], float(action[0]), False, False, {}


def sizes() -> dict:
    """Each size at ten times the base, with the default network and with an LSTM."""
    results = {}
    for network in ("mlp", "lstm"):
        for grown in (None, *_BASE):
            size = {name: value * (10 if name == grown else 1) for name, value in _BASE.items()}
            lines, readings = _watch(
                f"--env_name={__name__}:Wide",
                f"--env_kwargs={json.dumps({'width': size.pop('width')})}",
                f"--network={network}",
                "--optimizer=adam",  # SOAP does less for a kernel that is ten times as wide.
                f"--num_iterations={6 if grown else 40}",
                *(f"--{name}={value}" for name, value in size.items()),
            )
            secs = np.diff([line["wall_secs"] for line in lines[1:]])
            results[f"{network}, {f'{grown} x 10' if grown else 'base'}"] = {
                "secs_per_iteration": round(statistics.median(secs), 3),
                "peak_mb": max(everything for _, _, everything in readings),
            }
    return results


def replay() -> dict:
    """The learner's memory while SAC fills a table of a million steps, and as much again."""
    _, readings = _watch(
        "--algorithm=sac",
        "--total_env_steps=2.2e6",
        "--num_envs=64",
        "--samples_per_insert=0.25",
        "--initial_collect_steps=0",
    )

    def near(env_steps: float) -> float:
        return statistics.median(mb for at, mb, _ in readings if abs(at - env_steps) < 3e4)

    learner_mb = {f"{steps:,.0f}": near(steps) for steps in (5e4, 1.05e6, 1.6e6, 2.15e6)}
    table_mb = (near(1.05e6) - near(5e4)) / 0.95
    return {"learner_mb": learner_mb, "times_raw_size": round(table_mb / _HALF_CHEETAH_BYTES, 2)}


def _watch(*flags: str) -> tuple[list[dict], list[tuple[int, int, int]]]:
    """A run's metrics, and readings of its env steps and of two sizes in MB.

    Those are the learner's resident size, and all processes' with shared pages counted once.
    """
    with tempfile.TemporaryDirectory(prefix="distrl-") as folder:
        command = running.command("train", f"--root_dir={folder}", *flags)
        metrics, readings = pathlib.Path(folder, "metrics.jsonl"), []
        with psutil.Popen([*command, "--eval_interval=0"], stdout=subprocess.DEVNULL) as run:
            while run.poll() is None:
                time.sleep(0.2)
                try:
                    roles = {" ".join(each.cmdline()): each for each in run.children()}
                    learner = next(roles[name] for name in roles if "distrl learner" in name)
                    sizes = sum(each.memory_full_info().pss for each in (run, *roles.values()))
                    env_steps = json.loads(metrics.read_text().splitlines()[-1])["env_steps"]
                    readings.append((env_steps, learner.memory_info().rss // 10**6, sizes // 10**6))
                except (psutil.Error, StopIteration, OSError, LookupError, ValueError):
                    continue  # It is starting or ending.
        return [*map(json.loads, metrics.read_text().splitlines())], readings
