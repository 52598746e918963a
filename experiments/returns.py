"""Trains with default flags, and scores each exported policy in stock gymnasium.

Run from the repository, on an otherwise idle machine: python -m experiments.returns
"""

import json
import pathlib
import re
import statistics
import subprocess
import sys
import tempfile

from absl import app, flags

_TASKS = flags.DEFINE_list(
    "tasks",
    [
        "HalfCheetah-v5=1e6",
        "Hopper-v5=1e6",
        "Walker2d-v5=1e6",
        "Pendulum-v1=2e5",
        "CartPole-v1=98304",
    ],
    "Each as NAME=ENV_STEPS.",
)
_SEEDS = flags.DEFINE_list("seeds", ["1", "2", "3"], "Seeds to train with.")
_EPISODES = flags.DEFINE_integer("episodes", 20, "Greedy episodes per policy.")
_OUTPUT = flags.DEFINE_string("output", "experiments/results/returns.json", "File for the result.")


def distrl(*arguments: str) -> str:
    command = [sys.executable, "-m", "distrl", *arguments]
    return subprocess.check_output(command, text=True, timeout=3600)


def train_and_score(name: str, env_steps: str, seed: str) -> dict:
    with tempfile.TemporaryDirectory(prefix="distrl-") as folder:
        root = f"--root_dir={folder}"
        distrl(
            "train", root, f"--env_name={name}", f"--total_env_steps={env_steps}", f"--seed={seed}"
        )
        result = json.loads(pathlib.Path(folder, "result.json").read_text())
        played = distrl("eval", root, f"--eval_episodes={_EPISODES.value}")
    kept = {key: result[key] for key in ("env_steps", "wall_secs", "weights_sha256", "platform")}
    return {"seed": int(seed), "return": float(re.findall(r"mean return (\S+)", played)[0]), **kept}


def main(_: list[str]) -> None:
    path = pathlib.Path(_OUTPUT.value)
    results = json.loads(path.read_text()) if path.exists() else {}
    for name, env_steps in (task.split("=") for task in _TASKS.value):
        runs = [train_and_score(name, env_steps, seed) for seed in _SEEDS.value]
        mean = round(statistics.fmean(run["return"] for run in runs), 1)
        print(name, mean, [(run["return"], run["wall_secs"]) for run in runs], flush=True)
        results[name] = {"mean_return": mean, "episodes": _EPISODES.value, "runs": runs}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    app.run(main)
