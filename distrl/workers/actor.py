"""Implements the actor, which collects one round of one shard for each order from the learner."""

import dataclasses
import random
import sys
from typing import Any

import numpy as np

from distrl.acting import scores
from distrl.acting.env_runner import EnvRunner
from distrl.acting.rollout import Rollout
from distrl.cluster.protocol import Order, OrderKey, Weights, WorkerMessage
from distrl.cluster.replay_spec import item_columns
from distrl.config.config import Config
from distrl.core import packing
from distrl.core.environment import Task
from distrl.core.policy import Exploration, NamedVariables, Policy
from distrl.core.randomness import Purpose, generator
from distrl.replay.connection import Connection
from distrl.replay.items import Column
from distrl.system.watchdog import Watchdog


@dataclasses.dataclass
class _Shard:
    """A shard that this actor has worked on. Its last answer is kept in case it must be resent."""

    runner: EnvRunner | None  # None while the shard's environments are closed.
    last_order: Order | None = None
    last_state: bytes | None = None  # The environments' current state, if they can be saved.
    last_answer: dict[str, Column] = dataclasses.field(default_factory=dict)

    def close(self) -> None:
        if self.runner:
            self.runner.close()
        self.runner = self.last_state = None


class Actor:
    """Runs the policy in the shards that the learner assigns, and writes the results to Reverb."""

    def __init__(
        self,
        config: Config,
        task: Task,
        policy: Policy,
        connection: Connection,
        watchdog: Watchdog,
    ) -> None:
        self._config, self.task, self._connection = config, task, connection
        self._watchdog = watchdog
        self._variables = NamedVariables(policy.variables)
        self._rollout = Rollout(
            policy, task.spaces, config.collect_sequence_length, config.shard_size
        )
        self._items = item_columns(self._rollout.empty_sequence(), policy.normalized)
        self._state_spec = policy.state_spec
        self._weights: Weights | None = None
        self._shards: dict[int, _Shard] = {}

    def handle(self, message: WorkerMessage, payload: bytes) -> None:
        """Loads the policy from a `Weights` message, or carries out an `Order`.

        `payload` holds packed arrays: the policy's variables, or the shard's saved state.
        """
        if isinstance(message, Weights):
            self._variables.assign(packing.unpack(payload))
            self._weights = message
        # An order whose weights never arrived is dropped. The learner then sees that this actor is
        # idle, and sends both again.
        elif isinstance(message, Order) and self._weights == Weights(
            message.recipient, message.version
        ):
            with self._watchdog.watching():
                answer = self._answer(message, payload)
            if answer:
                self._connection.write("sequences", answer, self._items)

    def close(self) -> None:
        """Closes the environments of every shard. A later order opens them again."""
        with self._watchdog.watching():
            while self._shards:
                self._shards.popitem()[1].close()

    def _close_shards_before(self, round_number: int, keep: int) -> None:
        """Closes the shards, other than `keep`, whose last order was before `round_number`.

        A shard that is further behind than the policy lag allows has moved to another actor.
        """
        for number, shard in list(self._shards.items()):
            if number != keep and shard.last_order and shard.last_order.round < round_number:
                self._shards.pop(number).close()

    def _answer(self, order: Order, state: bytes) -> dict[str, Column] | None:
        """Collects the round that `order` asks for, and returns its Reverb columns by name.

        `state` is the packed state of the shard's environments to start from, which may be empty. A
        repeat of the last order gets the same answer again, and an older order gets None.
        """
        number, size = order.shard, self._config.shard_size
        self._close_shards_before(order.round - self._config.policy_lag - 2, keep=number)
        shard = self._shards.setdefault(number, _Shard(None))
        last, continued = shard.last_order, False
        if last and last.recipient == order.recipient:
            if order.round <= last.round:
                if order.release:
                    shard.close()
                return shard.last_answer if order.round == last.round else None
            continued = order.round == last.round + 1 and shard.runner is not None
        if shard.runner is None:
            indices = range(number * size, (number + 1) * size)
            shard.runner = EnvRunner(self.task, indices, self._watchdog.tick, self._state_spec)
        runner, notes, shared_before = shard.runner, [], _shared_generators()

        rng = generator(self._config.seed, Purpose.ROLLOUT, order.shard, order.round)
        if state == shard.last_state:  # Skip the restore, which can cost as much as a reset.
            continued = True
        elif saved := packing.unpack(state):
            notes, continued = runner.restore(saved), True
        elif not continued:
            runner.start(rng)
        sequence = self._rollout(runner, rng, Exploration(*order.exploration))
        if limit := self.task.reward_clip:
            sequence.reward.clip(-limit, limit, out=sequence.reward)
        if _shared_generators() != shared_before:
            notes.append(
                f"{self.task.name} draws from the global generator of NumPy, PyTorch or `random`, "
                "and not only from its own."
            )

        summary = scores.summarize(runner.take_stats(), runner.save(), continued, notes)
        key = OrderKey(order.recipient, order.shard, order.round)
        shard.last_order = order
        shard.last_state = packing.pack(summary.state) if summary.state else None
        shard.last_answer = {"key": key.encode(), "outcome": summary.encode(), **sequence.columns()}
        if order.release:
            shard.close()
        return shard.last_answer


def _shared_generators() -> Any:
    """Returns the states of the global random generators of NumPy, `random` and PyTorch."""
    numpy_state: Any = np.random.get_state()
    torch = sys.modules.get("torch")
    torch_state = torch and torch.get_rng_state().numpy().tobytes()
    return numpy_state[1].tobytes(), numpy_state[2:], random.getstate(), torch_state
