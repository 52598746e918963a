"""Trains rl_games' PPO on EnvPool, with the recipe that it ships for the task.

The recipes are written for the v4 tasks and a GPU. Only the task's version, the device, the seed
and the limit on epochs are changed, and checkpoints and compilation are turned off.
"""

import argparse
import collections
import os
import statistics
from importlib import resources
from typing import Any

import envpool_vec_env
import protocol
import torch
import yaml
from rl_games.algos_torch.torch_ext import AverageMeter
from rl_games.common.algo_observer import AlgoObserver
from rl_games.torch_runner import Runner


class _Window(AverageMeter):
    """Keeps the last returns. rl_games' own mean fades old ones out, and so lags further."""

    def __init__(self) -> None:
        super().__init__(1, protocol.RECENT_EPISODES)
        self.returns: collections.deque[float] = collections.deque(maxlen=self.max_size)

    def update(self, values: torch.Tensor) -> None:
        super().update(values)
        self.returns.extend(values.flatten().tolist())


class _Progress(AlgoObserver):
    def __init__(self, args: argparse.Namespace) -> None:
        self._log, self._window = protocol.ProgressLog(args.root_dir), _Window()

    def after_init(self, algo: Any) -> None:
        self._algo, algo.game_rewards = algo, self._window

    def after_print_stats(self, *_: object) -> None:
        returns = self._window.returns
        self._log.record(
            self._algo.frame, train_return=statistics.fmean(returns) if returns else None
        )


def main() -> None:
    args = protocol.parse_flags(__doc__)
    task = args.env_name.partition("-")[0].lower()
    shipped = resources.files("rl_games") / f"configs/mujoco/{task}_envpool.yaml"
    recipe = yaml.safe_load(shipped.read_text())
    params, config = recipe["params"], recipe["params"]["config"]
    params |= {"seed": args.seed + 1, "torch_threads": int(os.environ["OMP_NUM_THREADS"])}
    config |= {"device": "cpu", "mixed_precision": False, "torch_compile": False}
    config |= {"max_epochs": -1, "save_best_after": float("inf"), "print_stats": False}
    config["train_dir"] = str(args.root_dir)
    config["env_config"] = {"env_name": args.env_name, **envpool_vec_env.options(args)}
    torch.distributions.Distribution.set_default_validate_args(False)
    runner = Runner(_Progress(args))
    runner.load(recipe)
    runner.run({"train": True})


if __name__ == "__main__":
    main()
