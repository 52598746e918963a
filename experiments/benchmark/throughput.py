"""Steady env steps per second: tunes each contender, then times them in turn."""

import dataclasses
import itertools
import sys
import time
from collections.abc import Sequence

import training
from contenders import Contender, Variant
from workloads import Workload

_POLL_SECS = 0.05
# The first update compiles. The time after it covers second traces and filling a pipeline.
_WARM_UP_SECS = 2.0


@dataclasses.dataclass(frozen=True)
class Timing:
    """One launch of a trainer."""

    env_steps_per_sec: float
    measured_secs: float
    first_update_secs: float  # By the benchmark's clock, from just before the launch.
    first_update_wall_secs: float  # By the trainer's clock.


@dataclasses.dataclass
class Entry:
    """A contender on a workload: the variant that suited it, why, and its timings."""

    workload: Workload
    contender: Contender
    variant: Variant
    probe: dict[str, float]
    timings: list[Timing] = dataclasses.field(default_factory=list)


def compare(
    workloads: Sequence[Workload],
    contenders: Sequence[Contender],
    repeats: int,
    measure_secs: float,
    probe_secs: float,
) -> list[Entry]:
    """Times every contender on every workload that it supports, one process tree at a time.

    Repeats are interleaved, so that a drift in the machine's speed falls on all contenders.
    """
    entries = [
        _tune(workload, contender, probe_secs)
        for workload, contender in itertools.product(workloads, contenders)
        if contender.supports(workload)
    ]
    for repeat, entry in itertools.product(range(1, repeats + 1), entries):
        timing = measure(entry.variant.command, measure_secs)
        entry.timings.append(timing)
        _show(f"{repeat}/{repeats}", entry.workload, entry.contender.name, timing.env_steps_per_sec)
    return entries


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
    return Timing(
        env_steps_per_sec=(steady[-1].env_steps - steady[0].env_steps) / secs,
        measured_secs=secs,
        first_update_secs=updates[0].seen_secs,
        first_update_wall_secs=updates[0].wall_secs,
    )


def _tune(workload: Workload, contender: Contender, probe_secs: float) -> Entry:
    """Picks the fastest variant. The probe's timings, biased by the choice, are not reused."""
    variants = contender.variants(workload)
    if len(variants) == 1 or not probe_secs:
        return Entry(workload, contender, variants[0], probe={})
    probe = {}
    for variant in variants:
        probe[variant.label] = measure(variant.command, probe_secs).env_steps_per_sec
        _show("probe", workload, f"{contender.name} ({variant.label})", probe[variant.label])
    return Entry(workload, contender, max(variants, key=lambda v: probe[v.label]), probe)


def _show(stage: str, workload: Workload, who: str, rate: float) -> None:
    print(f"[{stage}] {workload}, {who}: {rate:,.0f} env steps/s", file=sys.stderr, flush=True)
