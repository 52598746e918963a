"""Connects the training loop that Stable-Baselines3 and SBX share to the benchmark's records."""

import argparse
import functools
import statistics

import protocol
import vec_envs
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy


class OnPolicyProgress(BaseCallback):
    """Records at the start of a rollout, which is when the previous update has finished."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        self._log = protocol.ProgressLog(args.root_dir)

    def _on_rollout_start(self) -> None:
        returns = [episode["r"] for episode in self.model.ep_info_buffer]  # From a `VecMonitor`.
        mean = statistics.fmean(returns) if returns else None
        self._log.record(self.model.num_timesteps, train_return=mean)

    def _on_step(self) -> bool:
        return True


class OffPolicyProgress(OnPolicyProgress):
    """Also counts critic updates, and plays greedy episodes every `eval_interval` of them."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__(args)
        self._args = args
        self._next_eval = args.eval_interval

    def _on_rollout_start(self) -> None:
        counts = {"env_steps": self.model.num_timesteps, "train_steps": self.model._n_updates}
        self._log.record(**counts)
        if self._next_eval and counts["train_steps"] >= self._next_eval:
            self._next_eval += self._args.eval_interval
            self._log.evaluate(self._play, **counts)

    @functools.cached_property
    def _eval_env(self) -> vec_envs.VecEnv:
        return vec_envs.make(self._args, self._args.eval_episodes)

    def _play(self) -> float:
        mean, _ = evaluate_policy(self.model, self._eval_env, self._args.eval_episodes, warn=False)
        return float(mean)
