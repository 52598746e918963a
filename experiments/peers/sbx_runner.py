"""Trains SBX's PPO, SAC, TD3 or DQN, with no logging."""

import argparse
import math
from typing import Any

import callbacks
import flax.linen
import numpy as np
import protocol
import sbx
import vec_envs
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize

_TD3_NOISE_STD = 0.1
_DQN_EPSILON = 0.05


def _ppo(args: argparse.Namespace, env: VecEnv) -> BaseAlgorithm:
    """In a race it keeps score, and scales rewards, having no other way to normalize values."""
    if args.race:
        env = VecNormalize(VecMonitor(env), gamma=args.discount_factor)
    else:
        env = vec_envs.normalized(env)
    decaying = LinearSchedule(args.learning_rate, 0, 1)
    std = args.initial_action_std * env.action_space.high[0] if args.initial_action_std else 1.0
    model = sbx.PPO(
        "MlpPolicy",
        env,
        learning_rate=decaying if args.race else args.learning_rate,
        n_steps=args.collect_sequence_length,
        batch_size=args.minibatch_size,
        n_epochs=args.num_epochs,
        gamma=args.discount_factor,
        gae_lambda=args.lambda_value,
        policy_kwargs={
            "net_arch": {"pi": args.actor_fc_layers, "vf": args.value_fc_layers},
            "activation_fn": flax.linen.tanh,
            "log_std_init": math.log(std),
            "ortho_init": args.race,
        },
        seed=args.seed,
    )
    # SBX bootstraps time limits one observation at a time. Compile that shape now, or the first
    # time limit would do so in the middle of the measurement.
    model.vf.apply(model.policy.vf_state.params, env.reset()[:1]).flatten()
    return model


def _sac(args: argparse.Namespace, env: VecEnv) -> BaseAlgorithm:
    return _off_policy(sbx.SAC, args, env, {"pi": args.actor_fc_layers, "qf": args.value_fc_layers})


def _td3(args: argparse.Namespace, env: VecEnv) -> BaseAlgorithm:
    zeros = np.zeros(env.action_space.shape)
    noise = NormalActionNoise(zeros, zeros + _TD3_NOISE_STD)
    layers = {"pi": args.actor_fc_layers, "qf": args.value_fc_layers}
    return _off_policy(sbx.TD3, args, env, layers, action_noise=noise)


def _dqn(args: argparse.Namespace, env: VecEnv) -> BaseAlgorithm:
    if args.value_fc_layers != args.value_fc_layers[:1] * 2:
        raise SystemExit("SBX's DQN always has two hidden layers of one width.")
    # Exploration starts at its final rate, as in most of a long run.
    epsilon = {"exploration_initial_eps": _DQN_EPSILON, "exploration_final_eps": _DQN_EPSILON}
    return _off_policy(sbx.DQN, args, env, args.value_fc_layers, **epsilon)


def _off_policy(
    algorithm: type[BaseAlgorithm], args: argparse.Namespace, env: VecEnv, layers: Any, **own: Any
) -> BaseAlgorithm:
    """All of an iteration's updates are one compiled call, which is how SBX is fastest."""
    samples = args.num_envs * args.collect_sequence_length * args.samples_per_insert
    return algorithm(
        "MlpPolicy",
        env,
        learning_rate=args.learning_rate,
        buffer_size=args.replay_capacity,
        learning_starts=args.initial_collect_steps,
        batch_size=args.minibatch_size,
        train_freq=args.collect_sequence_length,
        gradient_steps=round(samples / args.minibatch_size),
        n_steps=args.n_step,
        policy_kwargs={"net_arch": layers},
        seed=args.seed,
        **own,
    )


_ALGORITHMS = {
    "ppo": (_ppo, callbacks.OnPolicyProgress),
    "sac": (_sac, callbacks.OffPolicyProgress),
    "td3": (_td3, callbacks.OffPolicyProgress),
    "dqn": (_dqn, callbacks.OffPolicyProgress),
}


def main() -> None:
    args = protocol.parse_flags(__doc__)
    build, progress = _ALGORITHMS[args.algorithm]
    model = build(args, vec_envs.make(args, args.num_envs))
    model.learn(args.total_env_steps, progress(args), log_interval=None)


if __name__ == "__main__":
    main()
