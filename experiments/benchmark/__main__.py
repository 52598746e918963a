"""Times distrl beside other trainers, or measures its memory over a long run.

  .venv/bin/python experiments/benchmark
  .venv/bin/python experiments/benchmark --settings=lstm,sac_small --quick
  .venv/bin/python experiments/benchmark --settings=wide --tasks=Ant-v5 --contenders=distrl,sbx
  .venv/bin/python experiments/benchmark --time_to_return --seeds=1
  .venv/bin/python experiments/benchmark --memory

What is measured replaces the same rows of the result file, and the others stay.
Each peer is installed, on first use, in a virtual environment. Keep the machine otherwise idle.
TF-Agents' example opens an unauthenticated Reverb port on every interface while it runs: on a
network you do not trust, leave it out of --contenders. RLlib needs `unshare` and `ip`.
"""

import copy
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import contenders
import layout
import memory
import report
import search
import throughput
import time_to_return
from absl import app, flags
from errors import BenchmarkError
from results import ResultFile, Row
from workloads import BY_SETTINGS, Workload, on_task

_SETTINGS = flags.DEFINE_list(
    "settings",
    None,
    f"Workloads: {', '.join(BY_SETTINGS)}. Default: all those of the mode; with --memory, wide.",
)
_TASKS = flags.DEFINE_list("tasks", None, "Gymnasium tasks, in place of each workload's own.")
_CONTENDERS = flags.DEFINE_list(
    "contenders", contenders.NAMES, "Trainers to time, each on the workloads that name it."
)
_BASELINE = flags.DEFINE_string(
    "baseline", None, "The virtual environment of another release of distrl, to time as well."
)
_REPEATS = flags.DEFINE_integer(
    "repeats", None, "Launches of each contender. Default: 3, or 2 of slow ones.", lower_bound=1
)
_MEASURE_SECS = flags.DEFINE_float(
    "measure_secs", 6, "Least time that each launch is timed for, after warm-up.", lower_bound=0
)
_PROBE_SECS = flags.DEFINE_float(
    "probe_secs",
    2,
    "Least time that each of a peer's thread settings is tried for, once per machine. "
    "0 takes the best known, or else the likeliest.",
    lower_bound=0,
)
_PROBE_AGAIN = flags.DEFINE_bool("probe_again", False, "Ignore the remembered thread settings.")
_QUICK = flags.DEFINE_bool(
    "quick", False, "Default to --repeats=1 --measure_secs=3 --probe_secs=0 --seeds=1."
)
_TIME_TO_RETURN = flags.DEFINE_bool(
    "time_to_return", False, "Measure the time until a return is reached instead of speeds."
)
_MARK = flags.DEFINE_float("mark", None, "The return to reach, in place of each workload's own.")
_SEEDS = flags.DEFINE_list("seeds", ["1", "2", "3", "4", "5"], "Seeds for --time_to_return.")
_CAP_SECS = flags.DEFINE_float(
    "cap_secs", 1200, "When --time_to_return gives up on a run.", lower_bound=1
)
_CAP_RATIO = flags.DEFINE_float(
    "cap_ratio", None, "Also give up on a peer at this many times distrl's median.", lower_bound=1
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
    "output",
    None,
    "Result file. Default: throughput.json, time_to_return.json or memory.json in "
    "experiments/results.",
)
flags.mark_bool_flags_as_mutual_exclusive([_TIME_TO_RETURN, _MEMORY])
flags.register_validator(
    _SEEDS, lambda seeds: seeds and all(map(str.isdecimal, seeds)), "give whole numbers."
)

_QUICK_DEFAULTS = {"repeats": 1, "measure_secs": 3, "probe_secs": 0, "seeds": ["1"]}
type _Choices = dict[str, search.Choice]  # By contender.


def _chosen(flag: str, names: Sequence[str], known: Sequence[str]) -> list[str]:
    if not names or not set(names) <= set(known):
        raise BenchmarkError(f"--{flag} is {','.join(names)!r}; choose from {', '.join(known)}.")
    return list(dict.fromkeys(names))


def _workloads() -> list[Workload]:
    known = [
        n for n, (w, *_) in BY_SETTINGS.items() if (w.mark is not None) == _TIME_TO_RETURN.value
    ]
    names = _chosen("settings", _SETTINGS.value or (["wide"] if _MEMORY.value else known), known)
    if _TASKS.value and not (_SETTINGS.value or _MEMORY.value):
        raise BenchmarkError("--tasks needs --settings that suit them, such as classic,wide.")
    mark = {"mark": _MARK.value} if _TIME_TO_RETURN.value and _MARK.present else {}
    return [
        copy.replace(on_task(name, task), **mark)
        for name in names
        for task in _TASKS.value or [each.task for each in BY_SETTINGS[name]]
    ]


def _peers_dir() -> Path:
    return Path(_PEERS_DIR.value).absolute() if _PEERS_DIR.value else layout.PEER_VENVS


def _installed_contenders(work: Sequence[Workload]) -> list[contenders.Contender]:
    names = _chosen("contenders", _CONTENDERS.value, contenders.NAMES)
    chosen = [contenders.create(n, _peers_dir()) for n in names if any(_runs(n, w) for w in work)]
    if not chosen:
        raise BenchmarkError("None of --contenders runs these --settings.")
    if _BASELINE.value:
        chosen.append(contenders.Distrl(contenders.BASELINE, Path(_BASELINE.value).absolute()))
    for contender in chosen:
        contender.install()
    return chosen


def _runs(name: str, workload: Workload) -> bool:
    return name in (contenders.Distrl.name, contenders.BASELINE, *workload.peers)


def _result_file(default_name: str) -> ResultFile:
    return ResultFile(Path(_OUTPUT.value or layout.RESULTS / default_name))


def _compare(
    output: ResultFile,
    measure: Callable[[Workload, _Choices], list[Row]],
    table: Callable[[Sequence[Row]], str],
) -> None:
    """Saves after each workload, so that a failure or an interruption loses only that one."""
    work = _workloads()
    chosen = _installed_contenders(work)
    versions = {contender.name: contender.versions() for contender in chosen}
    cache = _peers_dir() / "probes.json"
    for workload in work:
        choices = {
            c.name: search.best_variant(workload, c, cache, _PROBE_SECS.value, _PROBE_AGAIN.value)
            for c in chosen
            if _runs(c.name, workload)
        }
        output.add(measure(workload, choices), versions)
        output.rows = report.with_ratios(output.rows)
        output.save()
    order = [(workload.task, workload.settings) for workload in work]
    print(table([r for key in order for r in output.rows if (r["task"], r["settings"]) == key]))


def _variants(choices: _Choices) -> dict[str, contenders.Variant]:
    return {name: choice.variant for name, choice in choices.items()}


def _speeds(workload: Workload, choices: _Choices) -> list[Row]:
    repeats = _REPEATS.value or workload.repeats
    timings = throughput.compare(workload, _variants(choices), repeats, _MEASURE_SECS.value)
    return [report.throughput_row(workload, n, choices[n], timings[n]) for n in choices]


def _times_to_return(workload: Workload, choices: _Choices) -> list[Row]:
    seeds = [int(seed) for seed in _SEEDS.value]
    attempts = time_to_return.compare(
        workload, _variants(choices), seeds, _CAP_SECS.value, _CAP_RATIO.value
    )
    return [report.return_row(workload, n, choices[n], attempts[n]) for n in choices]


def _watch_memory(output: ResultFile) -> None:
    work = _workloads() if _TASKS.value else _workloads()[:1]
    distrl = contenders.Distrl()
    distrl.install()
    for workload in work:
        print(f"{workload}, {_MEMORY_ENV_STEPS.value:,} env steps", flush=True)
        command = distrl.command(workload, _MEMORY_ENV_STEPS.value)
        processes, last_update = memory.watch(command)
        rows = report.memory_rows(processes)
        print(report.memory_table(rows))
        result = {
            "task": workload.task,
            "settings": workload.settings,
            "command": str(command),
            "flagfile": workload.flags,
            "env_steps": last_update.env_steps,
            "wall_secs": last_update.wall_secs,
            "warm_up_fraction": memory.WARM_UP_FRACTION,
            "processes": rows,
        }
        output.add([result], {distrl.name: distrl.versions()})
        output.save()


def _run_mode() -> ResultFile:
    if _MEMORY.value:
        _watch_memory(output := _result_file("memory.json"))
    elif _TIME_TO_RETURN.value:
        output = _result_file("time_to_return.json")
        _compare(output, _times_to_return, report.return_table)
    else:
        output = _result_file("throughput.json")
        _compare(output, _speeds, report.throughput_table)
    return output


def main(argv: Sequence[str]) -> None:
    if len(argv) > 1:
        raise app.UsageError(f"Unexpected argument {argv[1]!r}; flags are written --name=value.")
    if _QUICK.value:
        for name, value in _QUICK_DEFAULTS.items():
            flags.FLAGS.set_default(name, value)
    # Trainers run in sessions of their own, so these signals must unwind the stack to stop them.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
    try:
        if _INSTALL_ONLY.value:
            _installed_contenders(_workloads())
        else:
            print(f"Wrote {_run_mode().path}")
    except (BenchmarkError, OSError) as error:
        sys.exit(f"benchmark: {error}")


if __name__ == "__main__":
    app.run(main)
