"""Time from launch until a return first reaches a mark.

For PPO that is `train_return`, the mean of the last 100 episodes, noise included. The off-policy
algorithms collect too few episodes for that, and are judged by greedy evaluations. A peer's clock
stops while it evaluates. distrl evaluates beside training, and its clock does not.
"""

import dataclasses
import math
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

import training
from contenders import Distrl, Variant
from workloads import Workload

_POLL_SECS = 0.05
_CURVE_POINTS = 40
_FINAL_EPISODES = 20
_EVAL_TIMEOUT_SECS = 600

type Point = tuple[int, float, float]  # Env steps, seconds and return.


@dataclasses.dataclass(frozen=True)
class Attempt:
    """One seed's run. `secs` is None if it did not reach the mark within `cap_secs`."""

    seed: int
    secs: float | None
    cap_secs: float  # Or the end of its budget, if that came first.
    best_return: float | None
    curve: list[Point]
    final_return: float | None  # Of distrl's last export, greedy, in stock gymnasium.


def median_secs(attempts: Sequence[Attempt]) -> float:
    return statistics.median(attempt.secs or math.inf for attempt in attempts)


def compare(
    workload: Workload,
    variants: Mapping[str, Variant],
    seeds: Sequence[int],
    cap_secs: float,
    cap_ratio: float | None,
) -> dict[str, list[Attempt]]:
    """Runs each contender's variant once per seed. Both are by contender's name.

    A peer is also stopped at `cap_ratio` times distrl's median. It gets no more seeds once most of
    them have been stopped, since its median is then past the cap whatever the others do.
    """
    attempts: dict[str, list[Attempt]] = {}
    for name in sorted(variants, key=lambda name: name != Distrl.name):
        ours, attempts[name] = name == Distrl.name, []
        for seed in seeds:
            attempt = _attempt(variants[name].command, workload, seed, cap_secs, ours)
            attempts[name].append(attempt)
            outcome = f"{attempt.secs:.1f} s" if attempt.secs else "not reached"
            outcome += f", ends at {attempt.final_return}" if attempt.final_return else ""
            print(f"[seed {seed}] {workload}, {name}: {outcome}", file=sys.stderr, flush=True)
            if not ours and sum(not each.secs for each in attempts[name]) > len(seeds) / 2:
                break
        if ours and cap_ratio:
            cap_secs = min(cap_secs, cap_ratio * median_secs(attempts[name]))
    return attempts


def _attempt(
    command: training.Command, workload: Workload, seed: int, cap_secs: float, ours: bool
) -> Attempt:
    """distrl's PPO goes on to the end of its budget, where its policy is scored."""
    finishes = ours and workload.by_training
    with training.launch(command.with_args(f"--seed={seed}")) as run:
        while running := run.poll():
            if run.age_secs > cap_secs or (not finishes and _reached_at(run, workload)):
                break
            time.sleep(_POLL_SECS)
        cap_secs = cap_secs if running else run.age_secs
        score = _final_return(command, run) if finishes and not running else None
        curve = _curve(run, workload)
        thinned = curve[:: -max(len(curve) // _CURVE_POINTS, 1)][::-1]
        best = max((score for *_, score in curve), default=None)
        return Attempt(seed, _reached_at(run, workload), cap_secs, best, thinned, score)


def _curve(run: training.Training, workload: Workload) -> list[Point]:
    if workload.by_training:
        scored = (each for each in run.updates if each.train_return is not None)
        return [(each.env_steps, each.seen_secs, each.train_return) for each in scored]
    return [(each.env_steps, each.secs, each.eval_return) for each in run.evaluations]


def _reached_at(run: training.Training, workload: Workload) -> float | None:
    return next((secs for _, secs, score in _curve(run, workload) if score >= workload.mark), None)


def _final_return(command: training.Command, run: training.Training) -> float:
    arguments = ["eval", f"--root_dir={run.root_dir}", f"--eval_episodes={_FINAL_EPISODES}"]
    played = subprocess.check_output(
        [command.program, *arguments], text=True, timeout=_EVAL_TIMEOUT_SECS
    )
    return float(re.findall(r"mean return (\S+)", played)[0])
