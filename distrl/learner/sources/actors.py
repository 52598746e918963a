"""Orders each round from the actors shard by shard, and assembles their answers."""

import collections
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

from distrl.cluster import messaging, protocol
from distrl.cluster.protocol import Order, OrderKey, Weights
from distrl.cluster.replay_spec import NORMALIZATION_TABLE, TRAINING_TABLE, item_columns
from distrl.cluster.worker_registry import Worker, WorkerRegistry
from distrl.core import packing
from distrl.core.algorithm import Algorithm
from distrl.core.environment import Task
from distrl.core.rollout_summary import RolloutSummary
from distrl.core.sequence_batch import SequenceBatch
from distrl.core.source import Collected, Source
from distrl.core.train_state import TrainState
from distrl.errors import DistrlError
from distrl.ops.moments import Moments
from distrl.replay.connection import Connection
from distrl.replay.link import Subscription
from distrl.system import importing

logger = logging.getLogger(__name__)

_MIN_PATIENCE_SECS, _MAX_PATIENCE_SECS = 1.5, 60.0
_GATHER_SECS, _GATHER_EXPECTED_SECS = 2.0, 15.0  # How long the first order waits for more actors.


class ShardResult(NamedTuple):
    """An actor's answer to one order: one round of one shard, with its statistics."""

    sequence: SequenceBatch
    summary: RolloutSummary
    observations: Moments
    actor: protocol.Heartbeat


@dataclasses.dataclass
class _Shard:
    """The learner's record of a shard: its next round, its actor and its outstanding order."""

    number: int
    round: int  # The next round to collect.
    state: bytes
    actor: Worker | None = None
    next_actor: Worker | None = None  # Takes over once `actor` has answered and closed the shard.
    sent_at: float | None = None  # When the outstanding order was sent, or None if there is none.
    patience_secs: float = _MIN_PATIENCE_SECS
    # The columns received so far for this round, by sender and table.
    received: dict[tuple[str, str], dict[str, Any]] = dataclasses.field(default_factory=dict)


class ActorSource(Source):
    """The usual source, which assigns shards to actors and resends orders that get lost.

    Each shard has at most one outstanding order, sent as soon as the policy version for it exists.
    That bounds the policy lag and the size of the tables with no other back-pressure.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        task: Task,
        train_state: TrainState,
        connection: Connection,
        registry: WorkerRegistry,
        timeout_secs: float,
        started_actors: int | None,
    ) -> None:
        """Orders the round after `train_state` as soon as there are actors.

        `timeout_secs` limits a wait with no actor. `started_actors` is the number that a supervisor
        starts, or None if the user starts them.
        """
        config, policy = algorithm.config, algorithm.policy
        super().__init__(algorithm, task)
        self._shard_example = algorithm.empty_round(task.spaces, config.shard_size)
        self._connection, self._registry, self._timeout_secs = connection, registry, timeout_secs
        self._expected_actors = started_actors or config.num_actors
        self._exploration, self._gathered = algorithm.exploration, False
        self._starts_actors = bool(started_actors)
        self._shards = [
            _Shard(number, train_state.iteration, packing.pack(state))
            for number, state in enumerate(train_state.shards)
        ]
        self._policies = {v: packing.pack(each) for v, each in train_state.policies.items()}
        self._versions_held: dict[Worker, int] = {}
        self._answers: dict[int, dict[int, ShardResult]] = collections.defaultdict(dict)
        self._loads: collections.Counter[Worker | None] = collections.Counter()  # Shards per actor.

        for table, names in item_columns(self.example, policy.normalized).items():

            def receive(*columns: Any, table: str = table, names: Any = names) -> None:
                self._receive(table, dict(zip(names, columns, strict=True)))

            connection.subscribe(Subscription(table, receive))
        registry.on_tick = self._check_orders

    def next(self, state: TrainState) -> Collected:
        results = self._wait_for(state.iteration)
        return Collected(
            SequenceBatch.join([each.sequence for each in results]),
            self.config.batch_size,
            rollouts=tuple(each.summary for each in results),
            observations=tuple(each.observations for each in results),
            actors=tuple(each.actor.name for each in results),
            unrepeatable=tuple(_unrepeatable_reasons(state, results)),
        )

    def shards_by_actor(self) -> dict[str, int]:
        return {each.name: self._loads[each] for each in self._registry.workers("actor")}

    def publish(self, state: TrainState) -> None:
        version, packed = state.iteration, packing.pack(state.policy)
        with self._registry.changed:
            self._policies[version] = packed
            self._policies.pop(version - self.config.policy_lag - 1, None)
            for shard in self._shards:
                self._order(shard)

    def _wait_for(self, round_number: int) -> list[ShardResult]:
        """Waits until every shard has answered for a round, and returns the results by shard.

        Raises `DistrlError` if there is no actor for longer than the timeout.
        """
        registry, timeout_secs = self._registry, self._timeout_secs
        with registry.changed:
            actor_seen_at = reminded = registry.clock()
            while len(self._answers[round_number]) < len(self._shards):
                registry.changed.wait()
                now = registry.clock()
                if registry.workers("actor"):
                    actor_seen_at = reminded = now
                elif now - actor_seen_at > timeout_secs:
                    raise DistrlError(
                        f"Gave up waiting for actors after {timeout_secs:g} s "
                        "(--connect_timeout_secs)."
                    )
                elif now - reminded > 5:
                    reminded = now + 25
                    flag = f"--replay_buffer_server_address={self._connection.address}"
                    advice = f"Start one with: distrl actor {flag}"
                    starting = "They are still loading the task or building the network."
                    logger.warning(
                        "Waiting for actors. %s", starting if self._starts_actors else advice
                    )
            answers = self._answers.pop(round_number)
        return [answers[shard.number] for shard in self._shards]

    def _check_orders(self) -> None:
        """Sends the orders that are due, and resends any that was lost or whose actor is gone."""
        self._gathered = self._gathered or self._enough_actors()
        for gone in [actor for actor in self._versions_held if not actor.present]:
            del self._versions_held[gone]
        for shard in self._shards:
            actor = shard.actor
            if actor and shard.sent_at is not None:
                if not actor.present:
                    shard.sent_at = None
                elif actor.has_ignored(shard.sent_at, shard.patience_secs):
                    logger.debug("Asking %s again for shard %d.", actor.name, shard.number)
                    shard.sent_at = None
                    shard.patience_secs = min(2 * shard.patience_secs, _MAX_PATIENCE_SECS)
                    self._versions_held.pop(actor, None)
        for shard in self._shards:
            self._order(shard)

    def _enough_actors(self) -> bool:
        """Returns True if the first orders may be sent, and False to wait for more actors.

        Actors that start together should share the first round, as moving a shard may cut episodes.
        """
        actors = self._registry.workers("actor")
        if len(actors) >= min(self._expected_actors or len(self._shards), len(self._shards)):
            return True
        limit = _GATHER_EXPECTED_SECS if self._expected_actors else _GATHER_SECS
        return bool(actors) and self._registry.clock() - actors[-1].joined_at > limit

    def _order(self, shard: _Shard) -> None:
        version = self.config.policy_version_for(shard.round)
        due = shard.round < self.config.final_iteration and version in self._policies
        if not (
            due and self._gathered and shard.sent_at is None and (actor := self._assign(shard))
        ):
            return
        if self._versions_held.get(actor) != version:
            self._versions_held[actor] = version
            weights = Weights(actor.recipient, version)
            messaging.send(self._connection, actor.mailbox, weights, self._policies[version])
        exploration = self._exploration(shard.round * self.config.batch_size, shard.number)
        place = (shard.number, shard.round, version)
        order = Order(actor.recipient, *place, list(exploration), release=bool(shard.next_actor))
        messaging.send(self._connection, actor.mailbox, order, shard.state)
        shard.sent_at = self._registry.clock()

    def _assign(self, shard: _Shard) -> Worker | None:
        """Returns the actor for the shard's next order, or None if there are no actors.

        A shard stays with its actor unless that actor is gone, or has at least two shards more than
        another. In the second case the shard moves after one more round, so that its environments
        are never open in both actors.
        """
        current = shard.actor
        lightest = min(self._registry.workers("actor"), key=self._loads.__getitem__, default=None)
        if not (current and current.present):
            self._place(shard, lightest, next_actor=None)
        elif not shard.next_actor and self._loads[current] - self._loads[lightest] >= 2:
            self._place(shard, current, next_actor=lightest)
        return shard.actor

    def _place(self, shard: _Shard, actor: Worker | None, next_actor: Worker | None) -> None:
        """Assigns `shard` to `actor`, and updates the count of shards that each actor has.

        `next_actor` is the actor that the shard is moving to, or None. A moving shard counts as
        that actor's.
        """
        if owner := shard.next_actor or shard.actor:
            self._loads -= collections.Counter([owner])
        if owner := next_actor or actor:
            logger.debug("Shard %d goes to %s.", shard.number, owner.name)
            self._loads[owner] += 1
        shard.actor, shard.next_actor = actor, next_actor

    def _receive(self, table: str, columns: dict[str, Any]) -> None:
        sender, number, round_number = OrderKey.decode(columns["key"])
        with self._registry.changed:
            actor = next(
                (a for a in self._registry.workers("actor") if a.recipient == sender), None
            )
            if actor is None or self._shards[number].round != round_number:
                return  # This is a duplicate, is for another learner, or is from a lost actor.
            shard = self._shards[number]
            shard.received[sender, table] = columns
            training = shard.received.get((sender, TRAINING_TABLE))
            observations = shard.received.get((sender, NORMALIZATION_TABLE))
            if not (training and observations):
                return

            if actor is not shard.actor:  # An actor that was presumed lost answered first.
                self._place(shard, actor, next_actor=None)
            elif shard.next_actor:
                self._place(shard, shard.next_actor, next_actor=None)
            summary = RolloutSummary.decode(training["outcome"])
            # On a slow link the actor is idle while its answer is in transit, so allow for that.
            took_secs = self._registry.clock() - (shard.sent_at or self._registry.clock())
            shard.patience_secs = min(max(2 * took_secs, _MIN_PATIENCE_SECS), _MAX_PATIENCE_SECS)
            shard.round, shard.state = round_number + 1, packing.pack(summary.state)
            shard.sent_at, shard.received = None, {}
            self._order(shard)

            answers = self._answers[round_number]
            answers[number] = ShardResult(
                self._shard_example.with_columns(training),
                summary,
                Moments.of_joined(list(observations.values())[1:], training["reward"].size),
                actor.heartbeat,
            )
            if len(answers) == len(self._shards):
                self._registry.changed.notify_all()


def _unrepeatable_reasons(state: TrainState, results: list[ShardResult]) -> Iterator[str]:
    """Yields the reasons why the same command might not reproduce the round after `state`."""
    cut = [shard for shard, each in enumerate(results) if not each.summary.continued]
    if cut and state.iteration:
        logger.warning(
            "Shards %s started new episodes in iteration %d: their environments cannot be saved, "
            "and a restart or a change of actors cut them off.",
            cut,
            state.iteration + 1,
        )
        yield "Some shards started new episodes mid-run."
    for each in results:
        yield from each.summary.notes
        if each.actor.platform != state.platform:
            yield f"An actor ran on {each.actor.platform}. The run began on {state.platform}."
        if modules := importing.differing(state.code, each.actor.code):
            yield f"An actor ran another version of {modules} than the learner."
