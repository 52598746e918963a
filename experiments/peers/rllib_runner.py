"""Trains RLlib's IMPALA on gymnasium's environments, with no evaluation.

It counts the env steps that were trained on, as RLlib drops those that its learner has no time
for. Observations are not standardized, which is in its favour.
"""

import argparse
import os
import socket
from pathlib import Path

import protocol
import ray
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

_SECS_PER_REPORT = 1


def _start_ray(home: Path) -> None:
    """Starts a Ray that keeps its files in `home` and contacts no other host."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Ray's ports are open to all; start this through experiments/benchmark.")
    # Without this file Ray asks each cloud's metadata server where it is, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ["HOME"] = str(home)
    ray.init(address="local", include_dashboard=False, _temp_dir=str(home))


def _config(args: argparse.Namespace) -> IMPALAConfig:
    if args.actor_fc_layers != args.value_fc_layers:
        raise SystemExit("RLlib gives the policy and the value the same layers.")
    model = DefaultModelConfig(
        fcnet_hiddens=args.actor_fc_layers, fcnet_activation="tanh", vf_share_layers=False
    )
    return (
        IMPALAConfig()
        .environment(args.env_name)
        .env_runners(
            num_env_runners=args.env_threads,
            num_envs_per_env_runner=args.num_envs // max(args.env_threads, 1),
            rollout_fragment_length=args.collect_sequence_length,
        )
        .learners(num_learners=0)
        .training(train_batch_size_per_learner=args.num_envs * args.collect_sequence_length)
        .rl_module(model_config=model)
        .reporting(min_time_s_per_iteration=_SECS_PER_REPORT)
        .debugging(seed=args.seed)
    )


def main() -> None:
    args = protocol.parse_flags(__doc__)
    log = protocol.ProgressLog(args.root_dir)
    _start_ray(args.root_dir)
    algorithm = _config(args).build_algo()
    env_steps, length = 0, args.collect_sequence_length
    while env_steps < args.total_env_steps:
        learned = algorithm.train().get("learners", {}).get("__all_modules__", {})
        if counted := learned.get("num_env_steps_trained_lifetime"):
            # RLlib also counts the step that it adds to each sequence to bootstrap from.
            env_steps = int(counted) * length // (length + 1)
            log.record(env_steps)


if __name__ == "__main__":
    main()
