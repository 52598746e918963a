"""Refuses a batch that is too large, before anything has tried to hold it."""

import math
import os
import pathlib
from collections.abc import Iterable

import numpy as np

from distrl.core.config import Config
from distrl.core.errors import FatalError
from distrl.core.sequence import Sequence

_MAX_MESSAGE_BYTES = 2**30  # A Reverb message must stay below 2 GB.
_COPIES = 4  # As received, as joined, as tensors, and as features.


def require_room(config: Config, one_step: Sequence, frames: int) -> None:
    """`one_step` is a step of one environment, of which the network sees `frames` at once."""
    length, state = config.collect_sequence_length, _bytes(one_step.state)
    frame = _bytes(one_step.observation)
    per_env = (_bytes(one_step.columns().values()) - state) * length + state
    batch = per_env * config.num_envs
    # The learner adds stacked frames to each step, and a memory to each piece that it trains on.
    memories = state * (length // config.train_length if config.model.has_memory else 0)
    in_update = _COPIES * per_env + 2 * ((frames - 1) * frame * length + memories)
    sequences = config.update_size // length
    needed = in_update * sequences + batch * config.policy_lag
    available = _memory_bytes()
    if needed > available:
        raise FatalError(
            f"A batch of {config.update_size:,} steps is {_gib(per_env * sequences)}, and training "
            f"on it needs about {_gib(needed)}; this machine has {_gib(available)}. "
            "Lower --num_envs or --collect_sequence_length."
        )
    rows = min(config.buffer_capacity, config.final_iteration * config.num_envs)
    # All but one final observation are zeros, which the buffer compresses.
    if config.replays and needed + (buffer := (per_env - frame * (length - 1)) * rows) > available:
        raise FatalError(
            f"A replay buffer of {rows * length:,} steps needs up to {_gib(buffer)}; this machine "
            f"has {_gib(available)}. Lower --replay_capacity."
        )
    if (message := per_env * config.shard_size) > _MAX_MESSAGE_BYTES:
        raise FatalError(
            f"A shard's sequence is {_gib(message)}, past the limit of {_gib(_MAX_MESSAGE_BYTES)}. "
            "Lower --envs_per_shard or --collect_sequence_length."
        )


def _bytes(arrays: Iterable[np.ndarray]) -> int:
    return sum(array.nbytes for array in arrays)


def _memory_bytes() -> float:
    """The machine's, or less in a container with a limit."""
    try:
        limit = float(pathlib.Path("/sys/fs/cgroup/memory.max").read_text())
    except (OSError, ValueError):
        limit = math.inf
    return min(limit, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
