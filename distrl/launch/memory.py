"""Estimates a run's memory, to refuse networks and batches that are too large before allocation."""

from collections.abc import Iterable

import numpy as np

from distrl.config.config import Config
from distrl.core.sequence_batch import SequenceBatch
from distrl.errors import FatalError
from distrl.system import limits
from distrl.system.limits import gib

_MAX_MESSAGE_BYTES = 2**30  # A Reverb message must stay below 2 GB.
_LEARNER_BYTES, _WORKER_BYTES = 2**29, 2**27  # Per process, before any weights or data.
# Peak memory as a multiple of the weights' size. It covers the optimizer's state, the checkpoint,
# and the copies that are made to initialize, send and export the weights.
_WEIGHTS_IN_LEARNER, _WEIGHTS_IN_WORKER = 16, 7
# Peak memory as a multiple of a batch's size. The learner holds the batch as received, joined,
# converted and encoded. The copies in transit are in the actors and the replay server.
_BATCH_IN_LEARNER, _BATCH_IN_TRANSIT = 9, 7


class Estimate:
    """Adds up the memory that the run's processes on this machine will need.

    Each `add_` method raises FatalError as soon as the total exceeds a memory limit.
    """

    def __init__(self, config: Config, local_actors: int | None) -> None:
        """`local_actors` counts the actors started with the learner, or is None if started apart.

        If there are any, an evaluator and a replay server are counted as well.
        """
        self._config = config
        self._workers = local_actors + 1 if local_actors else 0
        self._weights = 0
        self._learner: float = 0
        self._others: float = _WORKER_BYTES * self._workers

    def add_weights(self, size: int) -> None:
        """Counts a layer's weight matrix of `size` bytes. Call this before it is created."""
        self._weights += size
        self._learner += _WEIGHTS_IN_LEARNER * size
        self._others += _WEIGHTS_IN_WORKER * size * self._workers
        self._require_room(
            f"Networks with {gib(self._weights)} of weights or more",
            "Make --actor_fc_layers, --value_fc_layers or the observation smaller.",
        )

    def add_data(self, one_step: SequenceBatch, frames: int) -> None:
        """Counts the batches and the replay buffer, and checks the size of a shard's message.

        `one_step` is an example with one step of one environment. The network's input is a stack of
        `frames` observations.
        """
        config = self._config
        length, state = config.collect_sequence_length, _bytes(one_step.state)
        frame = _bytes(one_step.observation)
        per_env = (_bytes(one_step.columns().values()) - state) * length + state
        batch, sequences = per_env * config.num_envs, config.update_size // length
        # The learner adds stacked frames to each step, and a recurrent state to each subsequence.
        memories = state * (length // config.train_length if config.model.has_memory else 0)
        in_update = _BATCH_IN_LEARNER * per_env + 2 * ((frames - 1) * frame * length + memories)
        self._learner += in_update * sequences / config.num_learners + batch * config.policy_lag
        self._others += _BATCH_IN_TRANSIT * batch * bool(self._workers)
        self._require_room(
            f"With a batch of {config.update_size:,} steps, which is {gib(per_env * sequences)}, "
            "the networks and data",
            "Lower --num_envs or --collect_sequence_length.",
        )
        if config.replays:
            rows = min(config.buffer_capacity, config.final_iteration * config.num_envs)
            # All but one of a row's final observations count as zeros, which the buffer compresses.
            self._learner += (per_env - frame * (length - 1)) * rows
            self._require_room(
                f"With a replay buffer of {rows * length:,} steps, the networks and data",
                "Lower --replay_capacity.",
            )
        if (message := per_env * config.shard_size) > _MAX_MESSAGE_BYTES:
            raise FatalError(
                f"A shard's sequence is {gib(message)}, past the limit of "
                f"{gib(_MAX_MESSAGE_BYTES)}. Lower --envs_per_shard or --collect_sequence_length."
            )

    def _require_room(self, what: str, advice: str) -> None:
        learners = (_LEARNER_BYTES + self._learner) * self._config.num_learners
        needs = [(learners + self._others, "over the run's processes", limits.of_all_processes())]
        if limit := limits.of_one_process():
            reserved = limits.RESERVED_ADDRESSES if "-v" in limit.source else _LEARNER_BYTES
            needs.append((reserved + self._learner, "in the learner", limit))
        for needed, where, limit in needs:
            if needed > limit.size:
                raise FatalError(f"{what} need about {gib(needed)} {where}; {limit}. {advice}")


def _bytes(arrays: Iterable[np.ndarray]) -> int:
    return sum(array.nbytes for array in arrays)
