"""Trains with no preset, and scores each exported policy in stock gymnasium.

Run from the repository: python -m experiments.returns [--tasks=Pusher-v5=3e5=ppo]
"""

import concurrent.futures
import json
import pathlib
import statistics
import tempfile

from absl import app, flags

from experiments import running

# Recipes besides the algorithms' own. `plain` is PPO as most libraries have it.
_RECIPES = {
    "plain": "--optimizer=adam --initializer=orthogonal --lambda_value=0.95 --advantage_floor=0",
}
_UNTUNED = ("Pendulum-v1=1e5", "Pusher-v5=1e5", "CartPole-v1=1e4")
_TASKS = flags.DEFINE_list(
    "tasks",
    [
        *(f"{task}={recipe}" for task in _UNTUNED for recipe in ("ppo", "plain")),
        "HalfCheetah-v5=1e6=a2c",
    ],
    "Each as NAME=ENV_STEPS=RECIPE, where the recipe is an algorithm or plain.",
)
_SEEDS = flags.DEFINE_list("seeds", ["1", "2", "3"], "Seeds to train with.")
_EPISODES = flags.DEFINE_integer("episodes", 20, "Greedy episodes per policy.")
_JOBS = flags.DEFINE_integer("jobs", 2, "Runs at once. Nothing here is timed.")
_OUTPUT = flags.DEFINE_string("output", "experiments/results/returns.json", "File for the result.")


def train_and_score(task: str, seed: str) -> dict:
    name, env_steps, recipe = task.split("=")
    with tempfile.TemporaryDirectory(prefix="distrl-") as folder:
        run = (f"--env_name={name}", f"--total_env_steps={env_steps}", f"--seed={seed}")
        how = _RECIPES.get(recipe, f"--algorithm={recipe}").split()
        running.distrl("train", f"--root_dir={folder}", "--preset=none", *run, *how)
        result = json.loads(pathlib.Path(folder, "result.json").read_text())
        score = running.play(folder, _EPISODES.value)
    kept = {key: result[key] for key in ("env_steps", "weights_sha256", "platform")}
    return {"seed": int(seed), "return": score, **kept}


def main(_: list[str]) -> None:
    with concurrent.futures.ThreadPoolExecutor(_JOBS.value) as pool:
        started = {
            t: [pool.submit(train_and_score, t, s) for s in _SEEDS.value] for t in _TASKS.value
        }
        for task, futures in started.items():
            name, runs = " ".join(task.split("=")[::2]), [each.result() for each in futures]
            mean = round(statistics.fmean(run["return"] for run in runs), 2)
            print(name, mean, [run["return"] for run in runs], flush=True)
            result = {"mean_return": mean, "episodes": _EPISODES.value, "runs": runs}
            running.record(_OUTPUT.value, name, result)


if __name__ == "__main__":
    app.run(main)
