"""Times distrl beside other PPO trainers, or measures its memory over a long run.

  .venv/bin/python experiments/benchmark
  .venv/bin/python experiments/benchmark --settings=wide --contenders=distrl,sbx
  .venv/bin/python experiments/benchmark --memory

Each peer is installed, on first use, in a virtual environment of its own. Keep the machine
otherwise idle. TF-Agents' example opens an unauthenticated Reverb port on every interface while
it runs: on a network you do not trust, leave it out of --contenders.
"""

import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import contenders
import layout
import memory
import report
import throughput
import workloads
from absl import app, flags
from errors import BenchmarkError

_TASKS = flags.DEFINE_list("tasks", ["HalfCheetah-v5"], "Gymnasium MuJoCo tasks.")
_SETTINGS = flags.DEFINE_list(
    "settings", None, "Flagfiles in experiments/flags. Default: classic,wide; with --memory, wide."
)
_CONTENDERS = flags.DEFINE_list("contenders", contenders.NAMES, "Trainers to time.")
_REPEATS = flags.DEFINE_integer("repeats", 3, "Launches of each contender.", lower_bound=1)
_MEASURE_SECS = flags.DEFINE_float(
    "measure_secs", 6, "Least time that each launch is timed for, after warm-up.", lower_bound=0
)
_PROBE_SECS = flags.DEFINE_float(
    "probe_secs",
    2,
    "Least time that each of a peer's thread settings is tried for. 0 takes the first untried.",
    lower_bound=0,
)
_MEMORY = flags.DEFINE_bool("memory", False, "Measure distrl's memory instead of speeds.")
_MEMORY_ENV_STEPS = flags.DEFINE_integer(
    "memory_env_steps", 10_000_000, "Length of the run that --memory watches.", lower_bound=1
)
_INSTALL_ONLY = flags.DEFINE_bool("install_only", False, "Install the peers and time nothing.")
_PEERS_DIR = flags.DEFINE_string(
    "peers_dir", None, "Where the peers are installed. Default: .peers in the repository."
)
_OUTPUT = flags.DEFINE_string(
    "output", None, "Result file. Default: experiments/results/throughput.json or memory.json."
)


def _chosen(flag: str, names: Sequence[str], known: Sequence[str]) -> list[str]:
    if not names or not set(names) <= set(known):
        raise BenchmarkError(f"--{flag} is {','.join(names)!r}; choose from {', '.join(known)}.")
    return list(dict.fromkeys(names))


def _workloads(default_settings: Sequence[str]) -> list[workloads.Workload]:
    settings = _chosen("settings", _SETTINGS.value or default_settings, workloads.known_settings())
    if not _TASKS.value:
        raise BenchmarkError("--tasks is empty; name a task such as HalfCheetah-v5.")
    return [workloads.Workload(task, name) for task in _TASKS.value for name in settings]


def _installed_contenders() -> list[contenders.Contender]:
    peers_dir = Path(_PEERS_DIR.value).absolute() if _PEERS_DIR.value else layout.PEER_VENVS
    names = _chosen("contenders", _CONTENDERS.value, contenders.NAMES)
    chosen = [contenders.create(name, peers_dir) for name in names]
    for contender in chosen:
        contender.install()
    return chosen


def _time_contenders() -> dict[str, Any]:
    work = _workloads(["classic", "wide"])
    chosen = _installed_contenders()
    versions = {contender.name: contender.versions() for contender in chosen}
    entries = throughput.compare(
        work, chosen, _REPEATS.value, _MEASURE_SECS.value, _PROBE_SECS.value
    )
    if not entries:
        raise BenchmarkError("None of --contenders runs these --settings.")
    rows = report.throughput_rows(entries)
    print(report.throughput_table(rows))
    return {"versions": versions, "results": rows}


def _watch_memory() -> dict[str, Any]:
    work = _workloads(["wide"])
    distrl = contenders.Distrl()
    distrl.install()
    versions = {distrl.name: distrl.versions()}
    results = []
    for workload in work:
        print(f"{workload}, {_MEMORY_ENV_STEPS.value:,} env steps", flush=True)
        command = distrl.command(workload, _MEMORY_ENV_STEPS.value)
        processes, last_update = memory.watch(command)
        rows = report.memory_rows(processes)
        print(report.memory_table(rows))
        results.append(
            {
                "task": workload.task,
                "settings": workload.settings,
                "command": str(command),
                "flagfile": workload.flags,
                "env_steps": last_update.env_steps,
                "wall_secs": last_update.wall_secs,
                "warm_up_fraction": memory.WARM_UP_FRACTION,
                "processes": rows,
            }
        )
    return {"versions": versions, "results": results}


def main(argv: Sequence[str]) -> None:
    if len(argv) > 1:
        raise app.UsageError(f"Unexpected argument {argv[1]!r}; flags are written --name=value.")
    # Trainers run in sessions of their own, so these signals must unwind the stack to stop them.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
    try:
        if _INSTALL_ONLY.value:
            _installed_contenders()
            return
        default_name = "memory.json" if _MEMORY.value else "throughput.json"
        output = Path(_OUTPUT.value or layout.RESULTS / default_name)
        output.parent.mkdir(parents=True, exist_ok=True)
        report.write(output, _watch_memory() if _MEMORY.value else _time_contenders())
        print(f"Wrote {output}")
    except (BenchmarkError, OSError) as error:
        sys.exit(f"benchmark: {error}")


if __name__ == "__main__":
    app.run(main)
