"""Kills, freezes and cuts off distrl's roles, and checks that no run ends differently.

Run as root, from the repository: python -m experiments.soak
"""

import itertools
import json
import pathlib
import shutil
import tempfile
import time

from absl import app, flags

from distrl.algorithms import registry
from experiments.soak import hosts
from experiments.soak.faults import Soak

_FAULTS = flags.DEFINE_integer("faults", 200, "Faults to inject in all.")
_ALGORITHMS = flags.DEFINE_multi_enum(
    "algorithm", list(registry.ALGORITHMS), registry.ALGORITHMS, "Those to run, in turn."
)
_SEED = flags.DEFINE_integer("seed", 1, "Seed of the choice of faults.")
_ITERATIONS = flags.DEFINE_integer("iterations", 100, "Length of each run.")
_OUTPUT = flags.DEFINE_string("output", "experiments/results/soak.json", "File for the result.")


def main(_: list[str]) -> None:
    if not hosts.available():
        raise app.UsageError("Cannot make network namespaces: run as root, with iproute2.")
    folder, started = pathlib.Path(tempfile.mkdtemp(prefix="distrl-soak-")), time.monotonic()
    print(f"Working in {folder}, which stays if a run fails.", flush=True)
    soak = Soak(folder, _SEED.value, _ITERATIONS.value)
    layouts = itertools.cycle([(0, True), (1, False), (1, True), (0, False)])
    share = -(-_FAULTS.value // len(_ALGORITHMS.value))
    for algorithm in itertools.cycle(_ALGORITHMS.value):
        if soak.faults.total() >= _FAULTS.value and len(soak.runs) >= len(_ALGORITHMS.value):
            break
        soak.run(algorithm, *next(layouts), max_faults=share)
        print(soak.runs[-1], flush=True)
    result = {
        "seed": _SEED.value,
        "iterations_per_run": _ITERATIONS.value,
        "minutes": round((time.monotonic() - started) / 60, 1),
        "total_faults": soak.faults.total(),
        "faults": dict(sorted(soak.faults.items())),
        "runs": soak.runs,
    }
    pathlib.Path(_OUTPUT.value).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(_OUTPUT.value).write_text(json.dumps(result, indent=2) + "\n")
    shutil.rmtree(folder)


if __name__ == "__main__":
    app.run(main)
