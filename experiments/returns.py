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
        "HalfCheetah-v5=1e6=a2c",
    ],
    "Each as NAME=ENV_STEPS, for PPO, or NAME=ENV_STEPS=ALGORITHM.",
)
_SEEDS = flags.DEFINE_list("seeds", ["1", "2", "3"], "Seeds to train with.")
_EPISODES = flags.DEFINE_integer("episodes", 20, "Greedy episodes per policy.")
_OUTPUT = flags.DEFINE_string("output", "experiments/results/returns.json", "File for the result.")


def distrl(*arguments: str) -> str:
    command = [sys.executable, "-m", "distrl", *arguments]
    return subprocess.check_output(command, text=True, timeout=3600)


def play(folder: str, episodes: int, *more_flags: str) -> float:
    played = distrl("eval", f"--root_dir={folder}", f"--eval_episodes={episodes}", *more_flags)
    return float(re.findall(r"mean return (\S+)", played)[0])


def train_and_score(task: str, seed: str) -> dict:
    name, env_steps, algorithm = [*task.split("="), "ppo"][:3]
    with tempfile.TemporaryDirectory(prefix="distrl-") as folder:
        budget = (f"--total_env_steps={env_steps}", f"--algorithm={algorithm}")
        distrl("train", f"--root_dir={folder}", f"--env_name={name}", *budget, f"--seed={seed}")
        result = json.loads(pathlib.Path(folder, "result.json").read_text())
        score = play(folder, _EPISODES.value)
    kept = {key: result[key] for key in ("env_steps", "wall_secs", "weights_sha256", "platform")}
    return {"seed": int(seed), "return": score, **kept}


def main(_: list[str]) -> None:
    path = pathlib.Path(_OUTPUT.value)
    results = json.loads(path.read_text()) if path.exists() else {}
    for task in _TASKS.value:
        name = " ".join(task.split("=")[::2])
        runs = [train_and_score(task, seed) for seed in _SEEDS.value]
        mean = round(statistics.fmean(run["return"] for run in runs), 1)
        print(name, mean, [(run["return"], run["wall_secs"]) for run in runs], flush=True)
        results[name] = {"mean_return": mean, "episodes": _EPISODES.value, "runs": runs}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    app.run(main)
