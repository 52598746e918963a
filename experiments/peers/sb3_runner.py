"""Trains Stable-Baselines3's PPO or A2C, or sb3-contrib's RecurrentPPO, with no logging."""

import argparse
from typing import Any

import callbacks
import protocol
import sb3_contrib
import stable_baselines3
import torch
import vec_envs
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space


def _model(
    algorithm: type[BaseAlgorithm],
    args: argparse.Namespace,
    sequence_length: int,
    network: dict[str, Any],
    **own: Any,
) -> BaseAlgorithm:
    num_envs = args.num_envs * args.collect_sequence_length // sequence_length
    env = vec_envs.normalized(vec_envs.make(args, num_envs))
    if is_image_space(env.observation_space):
        policy = "CnnPolicy"  # One Nature CNN with 512 features, and linear heads.
    else:
        policy = "MlpLstmPolicy" if args.network == "lstm" else "MlpPolicy"
        network = {**network, "net_arch": {"pi": args.actor_fc_layers, "vf": args.value_fc_layers}}
    model = algorithm(
        policy,
        env,
        learning_rate=args.learning_rate,
        n_steps=sequence_length,
        policy_kwargs={**network, "optimizer_kwargs": {"eps": 1e-5, "fused": True}},
        seed=args.seed,
        device="cpu",
        **own,
    )
    # Convolutions on a CPU are faster in this layout.
    model.policy.to(memory_format=torch.channels_last)
    return model


def _ppo(args: argparse.Namespace) -> BaseAlgorithm:
    update = {"batch_size": args.minibatch_size, "n_epochs": args.num_epochs}
    if args.network != "lstm":
        return _model(stable_baselines3.PPO, args, args.collect_sequence_length, {}, **update)
    # RecurrentPPO trains on sequences as long as it collects, so it gets the same batch from more
    # environments. Its value sends no gradient into a shared LSTM. Both are in its favour.
    lstm = {"lstm_hidden_size": args.memory_size, "shared_lstm": True, "enable_critic_lstm": False}
    return _model(sb3_contrib.RecurrentPPO, args, args.train_sequence_length, lstm, **update)


def _a2c(args: argparse.Namespace) -> BaseAlgorithm:
    return _model(stable_baselines3.A2C, args, args.collect_sequence_length, {}, use_rms_prop=False)


def main() -> None:
    args = protocol.parse_flags(__doc__)
    # Checking every distribution's arguments is a large part of a small network's step.
    torch.distributions.Distribution.set_default_validate_args(False)
    model = {"ppo": _ppo, "a2c": _a2c}[args.algorithm](args)
    model.learn(args.total_env_steps, callbacks.OnPolicyProgress(args), log_interval=None)


if __name__ == "__main__":
    main()
