"""Time from launch until a greedy evaluation first reaches a mark.

Training returns would not compare: they lag by as long as a window of episodes takes to fill,
which depends on the number of environments, and they include each library's exploration noise.
A peer's clock stops while it evaluates. distrl evaluates beside training, and its clock does not.
"""

import dataclasses
import sys
import time
from collections.abc import Mapping, Sequence

import training
from contenders import Variant
from workloads import Workload

_POLL_SECS = 0.2


@dataclasses.dataclass(frozen=True)
class Attempt:
    """One seed's run. `secs` is None if it did not reach the mark within `cap_secs`."""

    seed: int
    secs: float | None
    cap_secs: float
    evaluations: list[training.Evaluation]


def compare(
    workload: Workload, variants: Mapping[str, Variant], seeds: Sequence[int], cap_secs: float
) -> dict[str, list[Attempt]]:
    """Runs each contender's variant once per seed, in turn. Both are by contender's name."""
    attempts: dict[str, list[Attempt]] = {name: [] for name in variants}
    for seed in seeds:
        for name, variant in variants.items():
            attempt = _attempt(variant.command, seed, workload.mark, cap_secs)
            attempts[name].append(attempt)
            outcome = f"{attempt.secs:.0f} s" if attempt.secs else "not reached"
            print(f"[seed {seed}] {workload}, {name}: {outcome}", file=sys.stderr, flush=True)
    return attempts


def _attempt(command: training.Command, seed: int, mark: float, cap_secs: float) -> Attempt:
    with training.launch(command.with_args(f"--seed={seed}")) as run:
        while True:
            running = run.poll()
            secs = next((e.secs for e in run.evaluations if e.eval_return >= mark), None)
            if secs or run.age_secs > cap_secs:
                return Attempt(seed, secs, cap_secs, run.evaluations)
            if not running:
                raise run.failure(f"ended before it reached a return of {mark:,.0f}")
            time.sleep(_POLL_SECS)
