"""Times what a user waits for besides training, on a small run and a large one.

Run from the repository, on an otherwise idle machine: python -m experiments.waits
"""

import json
import pathlib
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

from absl import app, flags

from distrl.algorithms import resolve
from distrl.export.exporter import Exporter
from distrl.launch import building, tasks
from distrl.storage import checkpoints, records
from distrl.storage.files import open_folder
from experiments import running
from experiments.running import distrl

_OUTPUT = flags.DEFINE_string("output", "experiments/results/waits.json", "File for the result.")
_TESTS = flags.DEFINE_bool("tests", False, "Time `make test` instead.")
_ITERATIONS = 3
_TIMEOUT_SECS = 120
_TESTS_TIMEOUT_SECS = 3600


class Size(NamedTuple):
    flags: list[str]
    lines: int  # Of metrics.jsonl. The run's own are renumbered and repeated up to this many.
    seeds: int  # Copies of the run in the report.


SIZES = {
    "small": Size(["--env_name=HalfCheetah-v5"], lines=500, seeds=1),
    "large": Size(
        [
            "--env_name=Humanoid-v5",
            '--env_kwargs={"terminate_when_unhealthy": false}',  # Episodes as long as trained ones.
            "--num_envs=256",
            "--collect_sequence_length=8",
            "--actor_fc_layers=1024,1024",
            "--value_fc_layers=1024,1024",
        ],
        lines=50_000,
        seeds=5,
    ),
}


def timed(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return round(time.perf_counter() - started, 3)


def lengthen(root: pathlib.Path, count: int) -> None:
    path = root / records.METRICS
    *_, last = lines = list(map(json.loads, path.read_text().splitlines()))
    earlier = count - len(lines)
    made_up = (
        last | {"iteration": 0, "env_steps": n / earlier, "wall_secs": n / earlier}
        for n in range(earlier)
    )
    path.write_text("".join(f"{json.dumps(line)}\n" for line in [*made_up, *lines]))


def report_secs(root: pathlib.Path, seeds: int) -> float:
    for seed in range(seeds):
        copy = root.parent / f"seeds/{seed}"
        shutil.copytree(root, copy, ignore=shutil.ignore_patterns("checkpoints", "policies"))
        config = json.loads((copy / records.CONFIG).read_text())
        (copy / records.CONFIG).write_text(json.dumps(config | {"seed": seed}))
    return timed(distrl, "report", f"{root.parent}/seeds", f"--out={root.parent}/report")


def resume_and_stop(root: pathlib.Path) -> dict[str, float]:
    """From launch until the first line of progress, and from SIGTERM until the exit."""
    command = running.command("train", f"--root_dir={root}")
    command = ["timeout", str(_TIMEOUT_SECS), *command, "--num_iterations=1000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        resume = timed(next, (line for line in run.stdout if "% " in line))
        run.terminate()
        return {"resume": resume, "stop": timed(run.communicate)}


def writing(root: pathlib.Path) -> dict[str, float]:
    """What the learner and the evaluator do in the background."""
    folder, scratch = open_folder(str(root)), open_folder(f"{root.parent}/scratch")
    config = resolve.from_dict(records.load_run(folder).settings)
    progress = checkpoints.load_newest(folder)
    task, _ = tasks.load(config)
    policy, started = building.build(config, task).policy, time.perf_counter()
    exporter = Exporter(policy, task.spaces, None)
    exporter.export(scratch, "policy", 0, 0, 0.0)
    return {
        "first_export": round(time.perf_counter() - started, 3),
        "later_export": timed(exporter.export, scratch, "policy", 0, 0, 0.0),
        "checkpoint": timed(checkpoints.save, scratch, progress),
    }


def measure(size: Size, root: pathlib.Path) -> dict[str, float]:
    at = f"--root_dir={root}"
    distrl("train", at, *size.flags, f"--num_iterations={_ITERATIONS}")
    lengthen(root, size.lines)
    return {
        "help": timed(distrl, "train", "--help"),
        "eval": timed(distrl, "eval", at),
        "report": report_secs(root, size.seeds),
        "tflite": timed(distrl, "export", at, "--format=tflite"),
        "onnx": timed(distrl, "export", at, "--format=onnx"),
        **writing(root),
        **resume_and_stop(root),
    }


def main(_: list[str]) -> None:
    if _TESTS.value:
        secs = timed(lambda: subprocess.check_call(["make", "test"], timeout=_TESTS_TIMEOUT_SECS))
        running.record(_OUTPUT.value, "test_secs", secs)
        return
    for name, size in SIZES.items():
        with tempfile.TemporaryDirectory(prefix="distrl-") as folder:
            print(name, secs := measure(size, pathlib.Path(folder, "run")), flush=True)
            running.record(_OUTPUT.value, name, size._asdict() | {"secs": secs})


if __name__ == "__main__":
    app.run(main)
