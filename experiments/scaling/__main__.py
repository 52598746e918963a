"""Measures what TLS costs, how actors and sizes scale, and what one learner can take in and hold.

Run from the repository, on an otherwise idle machine: python -m experiments.scaling
"""

import json
import pathlib
import statistics
import tempfile

from absl import app, flags

from distrl.replay.security import cluster_key
from experiments import running
from experiments.scaling import growth, intake

_OUTPUT = flags.DEFINE_string("output", "experiments/results/scaling.json", "File for the result.")
_PARTS = flags.DEFINE_list(
    "parts", ["tls", "actors", "intake", "sizes", "replay"], "Measurements to make."
)
_TLS_REPEATS = 3


def steady_rate(*train_flags: str) -> float:
    """Env steps per second of `distrl train`, leaving out the first quarter of its iterations."""
    with tempfile.TemporaryDirectory(prefix="distrl-") as folder:
        running.distrl("train", f"--root_dir={folder}", *train_flags)
        lines = [*map(json.loads, pathlib.Path(folder, "metrics.jsonl").read_text().splitlines())]
    first, last = lines[len(lines) // 4], lines[-1]
    return round(
        (last["env_steps"] - first["env_steps"]) / (last["wall_secs"] - first["wall_secs"]), 1
    )


def tls() -> dict:
    """Default settings. With a key, every role speaks TLS to the gateway."""
    with tempfile.TemporaryDirectory(prefix="distrl-") as folder:
        cluster_key.generate(key := f"{folder}/key")
        rates: dict[str, list[float]] = {"loopback": [], "tls": []}
        for _ in range(_TLS_REPEATS):
            rates["loopback"].append(steady_rate("--num_iterations=240"))
            rates["tls"].append(steady_rate("--num_iterations=240", f"--cluster_key={key}"))
    ratio = statistics.median(rates["tls"]) / statistics.median(rates["loopback"])
    return {"env_steps_per_sec": rates, "ratio_of_medians": round(ratio, 3)}


def actors() -> dict:
    """One environment per actor, which sleeps 10 ms a step."""
    rates = {
        count: steady_rate(
            "--env_name=experiments.scaling.sleeping:Sleeping-v0",
            f"--num_actors={count}",
            f"--num_envs={count}",
            "--envs_per_shard=1",
            "--minibatch_size=64",
            "--num_iterations=24",
        )
        for count in (1, 32)
    }
    return {"env_steps_per_sec": rates, "efficiency": round(rates[32] / (32 * rates[1]), 3)}


def main(_: list[str]) -> None:
    measurements = {"tls": tls, "actors": actors, "intake": intake.measure}
    measurements |= {"sizes": growth.sizes, "replay": growth.replay}
    for part in _PARTS.value:
        print(part, result := measurements[part](), flush=True)
        running.record(_OUTPUT.value, part, result)


if __name__ == "__main__":
    app.run(main)
