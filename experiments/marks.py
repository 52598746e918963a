"""Trains each algorithm with default flags until a greedy evaluation reaches a task's mark.

The best policy is then played again, on other episodes, in stock gymnasium. Run from the
repository: python -m experiments.marks [--algorithms=dqn,sac]
"""

import concurrent.futures
import tempfile
from typing import NamedTuple

from absl import app, flags

import distrl
from experiments import running


class Mark(NamedTuple):
    env_name: str
    score: float
    env_steps: int  # The budget.


_BALANCED, _UPRIGHT = Mark("CartPole-v1", 475, 500_000), Mark("Pendulum-v1", -200, 50_000)
MARKS = {
    **dict.fromkeys(
        ["ppo", "ddppo", "a2c", "impala", "dqn", "c51", "qrdqn", "apex_dqn"], _BALANCED
    ),
    **dict.fromkeys(["pg", "awr", "sampling_awr"], _BALANCED._replace(score=195)),
    **dict.fromkeys(["ddpg", "td3", "sac", "apex_ddpg"], _UPRIGHT),
}
_ALGORITHMS = flags.DEFINE_list("algorithms", list(MARKS), "Those to train.")
_JOBS = flags.DEFINE_integer("jobs", 2, "Runs at once. Nothing here is timed.")
_OUTPUT = "experiments/results/marks.json"
_SEEDS, _EPISODES = (1, 2, 3), 50
_EVAL_INTERVALS = {"ppo": 400, "ddppo": 200, "pg": 320, "a2c": 320, "impala": 320}
_EVAL_INTERVALS |= {"awr": 200, "sampling_awr": 200}


def attempt(algorithm: str, seed: int) -> dict:
    mark, reached = MARKS[algorithm], []

    def stop_at_mark(event: distrl.Event) -> None:
        if event.kind == "evaluation" and event.metrics["eval_return"] >= mark.score:
            reached.append(event.env_steps)
            event.stop()

    with tempfile.TemporaryDirectory(prefix="distrl-") as folder:
        config = {"root_dir": folder, "algorithm": algorithm, "seed": seed}
        config |= {"env_name": mark.env_name, "total_env_steps": mark.env_steps}
        config |= {
            "eval_episodes": _EPISODES,
            "eval_interval": _EVAL_INTERVALS.get(algorithm, 2000),
        }
        distrl.train(config, callbacks=[stop_at_mark])
        again = running.play(folder, _EPISODES, "--policy=best")
    return {"seed": seed, "reached_at": min(reached, default=None), "played_again": again}


def main(_: list[str]) -> None:
    with concurrent.futures.ThreadPoolExecutor(_JOBS.value) as pool:
        runs = {name: [pool.submit(attempt, name, s) for s in _SEEDS] for name in _ALGORITHMS.value}
        for name, futures in runs.items():
            result = MARKS[name]._asdict() | {"runs": [each.result() for each in futures]}
            running.record(_OUTPUT, name, result)


if __name__ == "__main__":
    app.run(main)
