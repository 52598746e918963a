"""Refuses a batch that is too large, before anything has tried to hold it."""

import math
import os
import pathlib

from distrl.core.config import Config
from distrl.core.errors import FatalError
from distrl.core.sequence import Sequence

_MAX_MESSAGE_BYTES = 2**30  # A Reverb message must stay below 2 GB.
_COPIES = 4  # As received, as joined, as tensors, and as features.


def require_room(config: Config, one_step: Sequence, frames: int) -> None:
    """`one_step` is a step of one environment, of which the network sees `frames` at once."""
    state = sum(part.nbytes for part in one_step.state)
    step = sum(column.nbytes for column in one_step.columns().values()) - state
    stacked = (frames - 1) * sum(part.nbytes for part in one_step.observation)
    per_env = step * config.collect_sequence_length + state
    batch = per_env * config.num_envs
    needed = batch * (_COPIES + config.policy_lag) + 2 * stacked * config.batch_size
    if config.replays:  # Final observations are mostly zeros, which the table compresses.
        finals = sum(part.nbytes for part in one_step.final_observation)
        kept = min(config.replay_capacity, config.final_env_steps)
        needed = needed * config.update_size / config.batch_size + (step - finals) * kept
    if needed > (available := _memory_bytes()):
        raise FatalError(
            f"A batch of {config.batch_size:,} steps is {_gib(batch)}, and training on it needs "
            f"about {_gib(needed)}; this machine has {_gib(available)}. "
            f"Lower {'--replay_capacity, ' * config.replays}--num_envs or "
            "--collect_sequence_length."
        )
    if (message := per_env * config.shard_size) > _MAX_MESSAGE_BYTES:
        raise FatalError(
            f"A shard's sequence is {_gib(message)}, past the limit of {_gib(_MAX_MESSAGE_BYTES)}. "
            "Lower --envs_per_shard or --collect_sequence_length."
        )


def _memory_bytes() -> float:
    """The machine's, or less in a container with a limit."""
    try:
        limit = float(pathlib.Path("/sys/fs/cgroup/memory.max").read_text())
    except (OSError, ValueError):
        limit = math.inf
    return min(limit, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
