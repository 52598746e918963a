"""Steady speed: times whole iterations of each contender in turn."""

import dataclasses
import statistics
import sys
import time
from collections.abc import Mapping, Sequence

import training
from contenders import Distrl, Variant
from workloads import Workload

_POLL_SECS = 0.05
# The first update compiles. The time after it covers second traces and filling a pipeline.
_WARM_UP_SECS = 2.0
# A peer below this share of another peer's speed will not be the faster, so one launch is enough.
_OUTRUN_FRACTION = 0.7


@dataclasses.dataclass(frozen=True)
class Timing:
    """One launch of a trainer."""

    env_steps_per_sec: float
    train_steps_per_sec: float | None
    measured_secs: float
    first_update_secs: float  # By the benchmark's clock, from just before the launch.
    first_update_wall_secs: float  # By the trainer's clock.

    def rate(self, unit: str) -> float:
        return getattr(self, f"{unit}_per_sec")


def median_rate(timings: Sequence[Timing], unit: str) -> float:
    return statistics.median(timing.rate(unit) for timing in timings)


def compare(
    workload: Workload, variants: Mapping[str, Variant], repeats: int, measure_secs: float
) -> dict[str, list[Timing]]:
    """Times each contender's variant, one process tree at a time. Both are by contender's name.

    Repeats are interleaved, so that a drift in the machine's speed falls on all contenders.
    """
    timings: dict[str, list[Timing]] = {name: [] for name in variants}
    racing = list(variants)
    for repeat in range(1, repeats + 1):
        for name in racing:
            timings[name].append(measure(variants[name].command, measure_secs))
            show(f"{repeat}/{repeats}", workload, name, timings[name][-1])
        peers = {n: median_rate(timings[n], workload.unit) for n in racing if n != Distrl.name}
        slowest_kept = _OUTRUN_FRACTION * max(peers.values(), default=0)
        racing = [name for name in racing if name not in peers or peers[name] >= slowest_kept]
    return timings


def measure(command: training.Command, measure_secs: float) -> Timing:
    """Launches `command` and times whole iterations for at least `measure_secs` after warm-up."""
    with training.launch(command) as run:
        while True:
            running = run.poll()
            if timing := _steady_timing(run.updates, measure_secs):
                return timing
            if not running:
                raise run.failure("ended before it could be timed")
            time.sleep(_POLL_SECS)


def _steady_timing(updates: Sequence[training.Update], measure_secs: float) -> Timing | None:
    """Returns the timing, or None if `updates` do not yet span enough time."""
    steady = [u for u in updates if u.wall_secs >= updates[0].wall_secs + _WARM_UP_SECS]
    if len(steady) < 2 or (secs := steady[-1].wall_secs - steady[0].wall_secs) < measure_secs:
        return None
    first, last = steady[0], steady[-1]
    return Timing(
        env_steps_per_sec=(last.env_steps - first.env_steps) / secs,
        train_steps_per_sec=last.train_steps and (last.train_steps - first.train_steps) / secs,
        measured_secs=secs,
        first_update_secs=updates[0].seen_secs,
        first_update_wall_secs=updates[0].wall_secs,
    )


def show(stage: str, workload: Workload, who: str, timing: Timing) -> None:
    """Prints a line of progress."""
    speed = f"{timing.rate(workload.unit):,.0f} {workload.unit.replace('_', ' ')}/s"
    print(f"[{stage}] {workload}, {who}: {speed}", file=sys.stderr, flush=True)
