"""Refuses settings that are each valid, but do not fit together."""

from typing import TYPE_CHECKING

from distrl.core.errors import FatalError

if TYPE_CHECKING:
    from distrl.core.config import Config

MAX_SAMPLES_PER_UPDATE = 2**28  # The epochs' permutations, 4 bytes a sample, are held at once.


def check(config: "Config") -> None:
    _check_batch(config)
    for name in config.to_dict():
        if name.endswith("_schedule"):
            ceiling = config.schedule(name, "0").ceiling
            if name == "discount_schedule" and ceiling > 1:
                raise FatalError(f"--{name} must be at most 1, and may reach {ceiling:g}.")
    if config.total_env_steps and config.num_iterations:
        raise FatalError("Give --total_env_steps or --num_iterations, not both.")
    if config.eval_video and config.eval_interval == 0:
        raise FatalError("--eval_video needs evaluations, which --eval_interval=0 turns off.")
    if config.tpu and config.strategy != "tpu":
        raise FatalError(f"--tpu needs --strategy=tpu, not {config.strategy}.")
    if config.strategy == "default" and (config.num_replicas or 1) > 1:
        raise FatalError(f"--num_replicas={config.num_replicas} needs --strategy=mirrored.")
    if config.num_learners > 1:
        _check_learners(config)
    check_replicas(config, config.num_replicas or 1)


def _check_learners(config: "Config") -> None:
    flag = f"--num_learners={config.num_learners}"
    if config.strategy == "tpu":
        raise FatalError(f"--strategy=tpu does not apply to {flag}: one process owns a TPU.")
    if config.num_replicas not in (None, config.num_learners):
        raise FatalError(
            f"--num_replicas={config.num_replicas} does not fit {flag}: each is one replica."
        )
    if config.num_shards % config.num_learners:
        raise FatalError(
            f"{flag} does not divide the {config.num_shards} shards "
            "(--num_envs / --envs_per_shard)."
        )
    check_replicas(config, config.num_learners, "num_learners")


def _check_batch(config: "Config") -> None:
    batch = f"the batch of {config.batch_size} steps (--num_envs x --collect_sequence_length)"
    if config.num_envs % config.shard_size:
        raise FatalError(
            f"--envs_per_shard={config.shard_size} does not divide --num_envs={config.num_envs}."
        )
    if config.replays and config.replay_capacity < config.batch_size:
        raise FatalError(f"--replay_capacity={config.replay_capacity} is below {batch}.")
    if config.update_size % config.minibatch_size:
        raise FatalError(f"--minibatch_size={config.minibatch_size} does not divide {batch}.")
    if config.collect_sequence_length % config.train_length:
        raise FatalError(
            f"--train_sequence_length={config.train_length} does not divide "
            f"--collect_sequence_length={config.collect_sequence_length}."
        )
    if config.update_size * config.learning.epochs > MAX_SAMPLES_PER_UPDATE:
        raise FatalError(
            f"{config.learning.epochs} epochs of {config.update_size} steps are past the limit of "
            f"{MAX_SAMPLES_PER_UPDATE} samples per iteration."
        )
    if config.replay_capacity < config.num_envs:
        raise FatalError(
            f"--replay_capacity={config.replay_capacity} is below one round, which is "
            f"--num_envs={config.num_envs} sequences."
        )


def check_replicas(config: "Config", num_replicas: int, flag: str = "num_replicas") -> None:
    if config.minibatch_size % num_replicas:
        raise FatalError(
            f"--minibatch_size={config.minibatch_size} cannot be split evenly over "
            f"{num_replicas} replicas (--{flag})."
        )
    if config.minibatch_size // num_replicas % config.train_length:
        raise FatalError(
            f"--minibatch_size={config.minibatch_size} does not give each replica whole "
            f"sequences of --train_sequence_length={config.train_length}."
        )
