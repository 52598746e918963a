"""Resident memory of every process of a trainer, over a whole run."""

import collections
import contextlib
import dataclasses
import itertools
import statistics
import time
from collections.abc import Sequence

import psutil
import training

_SAMPLE_SECS = 0.25
# Compilation and the first evaluations and exports allocate once; growth is counted after them.
WARM_UP_FRACTION = 0.1


@dataclasses.dataclass(frozen=True)
class ProcessMemory:
    """Resident sizes in MB (10^6 bytes). Pages that processes share count in each of them.

    The tenths are medians over the first and last tenth of the env steps that follow warm-up.
    They are None for a process that was not alive then.
    """

    name: str
    peak_mb: float
    first_tenth_mb: float | None
    last_tenth_mb: float | None

    @property
    def growth_mb(self) -> float | None:
        if self.first_tenth_mb is None or self.last_tenth_mb is None:
            return None
        return self.last_tenth_mb - self.first_tenth_mb


@dataclasses.dataclass(frozen=True)
class _Sample:
    env_steps: int
    resident_mb: float


def watch(command: training.Command) -> tuple[list[ProcessMemory], training.Update]:
    """Runs `command` to its end. Returns each process's memory, and the last update."""
    samples: dict[int, list[_Sample]] = collections.defaultdict(list)
    names: dict[int, str] = {}
    with training.launch(command) as run:
        root = psutil.Process(run.pid)
        while run.poll():
            env_steps = run.updates[-1].env_steps if run.updates else 0
            for process in [root, *root.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    # A process that is exiting has neither memory nor a command line.
                    if (resident := process.memory_info().rss) and (title := process.cmdline()):
                        names[process.pid] = _name(title) or process.name()
                        samples[process.pid].append(_Sample(env_steps, resident / 1e6))
            time.sleep(_SAMPLE_SECS)
        if not run.updates:
            raise run.failure("ended without an update")
    last = run.updates[-1]
    return [_summarize(names[pid], samples[pid], last.env_steps) for pid in samples], last


def _name(title: Sequence[str]) -> str | None:
    """Returns `actor-0` for the title `distrl actor-0 ...`, and None for any other program."""
    words = " ".join(title).split()
    for program, role in itertools.pairwise(words[:3]):  # An interpreter may come first.
        if program.rpartition("/")[2] == "distrl":
            return role
    return None


def _summarize(name: str, samples: Sequence[_Sample], total_env_steps: int) -> ProcessMemory:
    def median_mb(start: float, end: float) -> float | None:
        # The end is left out, as processes free their memory when they shut down.
        sizes = [s.resident_mb for s in samples if start <= s.env_steps / total_env_steps < end]
        return statistics.median(sizes) if sizes else None

    tenth = (1 - WARM_UP_FRACTION) / 10
    return ProcessMemory(
        name=name,
        peak_mb=max(sample.resident_mb for sample in samples),
        first_tenth_mb=median_mb(WARM_UP_FRACTION, WARM_UP_FRACTION + tenth),
        last_tenth_mb=median_mb(1 - tenth, 1),
    )
