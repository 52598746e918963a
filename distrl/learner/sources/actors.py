"""Orders rounds from the actors, and puts their answers together."""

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
from distrl.core.rollout_summary import RolloutSummary
from distrl.core.sequence_batch import SequenceBatch, empty_sequence
from distrl.core.source import Collected, Source
from distrl.core.spaces import Spaces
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
    """One round of one shard."""

    sequence: SequenceBatch
    outcome: RolloutSummary
    observations: Moments
    actor: protocol.Heartbeat


@dataclasses.dataclass
class _Shard:
    number: int
    round: int  # The next to collect.
    state: bytes
    actor: Worker | None = None
    heir: Worker | None = None  # Takes it over once its actor has answered, and closed it.
    sent_at: float | None = None  # None while no order is out.
    patience_secs: float = _MIN_PATIENCE_SECS
    # The columns received so far for that round, by sender and table.
    halves: dict[tuple[str, str], dict[str, Any]] = dataclasses.field(default_factory=dict)


class ActorSource(Source):
    """Each shard has at most one order out, sent as soon as the policy version for it exists.

    That bounds the policy lag and the tables' size with no other back-pressure.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        spaces: Spaces,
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
        length = config.collect_sequence_length
        super().__init__(config, empty_sequence(spaces, policy.state_spec, length, config.num_envs))
        self._shard_example = empty_sequence(spaces, policy.state_spec, length, config.shard_size)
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
            rollouts=tuple(each.outcome for each in results),
            observations=tuple(each.observations for each in results),
            actors=tuple(each.actor.name for each in results),
            unrepeatable=tuple(_irregularities(state, results)),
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
        """Waits for a round, in shard order, for as long as there are actors to work on it."""
        registry, timeout_secs = self._registry, self._timeout_secs
        with registry.changed:
            last_staffed = reminded = registry.clock()
            while len(self._answers[round_number]) < len(self._shards):
                registry.changed.wait()
                now = registry.clock()
                if registry.workers("actor"):
                    last_staffed = reminded = now
                elif now - last_staffed > timeout_secs:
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
        """Actors started together should share the first round: moving a shard may cut episodes."""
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
        order = Order(actor.recipient, *place, list(exploration), release=bool(shard.heir))
        messaging.send(self._connection, actor.mailbox, order, shard.state)
        shard.sent_at = self._registry.clock()

    def _assign(self, shard: _Shard) -> Worker | None:
        """A shard stays with its actor, unless that one is gone or has two more than another.

        It then moves after one more round, so that its environments are never open in both.
        """
        current = shard.actor
        lightest = min(self._registry.workers("actor"), key=self._loads.__getitem__, default=None)
        if not (current and current.present):
            self._place(shard, lightest, heir=None)
        elif not shard.heir and self._loads[current] - self._loads[lightest] >= 2:
            self._place(shard, current, heir=lightest)
        return shard.actor

    def _place(self, shard: _Shard, actor: Worker | None, heir: Worker | None) -> None:
        """A shard that is on its way counts among its heir's."""
        if owner := shard.heir or shard.actor:
            self._loads -= collections.Counter([owner])
        if owner := heir or actor:
            logger.debug("Shard %d goes to %s.", shard.number, owner.name)
            self._loads[owner] += 1
        shard.actor, shard.heir = actor, heir

    def _receive(self, table: str, columns: dict[str, Any]) -> None:
        sender, number, round_number = OrderKey.decode(columns["key"])
        with self._registry.changed:
            actor = next(
                (a for a in self._registry.workers("actor") if a.recipient == sender), None
            )
            if actor is None or self._shards[number].round != round_number:
                return  # A repeat, or the answer to another learner or from a lost actor.
            shard = self._shards[number]
            shard.halves[sender, table] = columns
            training = shard.halves.get((sender, TRAINING_TABLE))
            observations = shard.halves.get((sender, NORMALIZATION_TABLE))
            if not (training and observations):
                return

            if actor is not shard.actor:  # Taken for lost, it answered first after all.
                self._place(shard, actor, heir=None)
            elif shard.heir:
                self._place(shard, shard.heir, heir=None)
            outcome = RolloutSummary.decode(training["outcome"])
            # On a slow link an answer is long on its way while the actor sits idle.
            took_secs = self._registry.clock() - (shard.sent_at or self._registry.clock())
            shard.patience_secs = min(max(2 * took_secs, _MIN_PATIENCE_SECS), _MAX_PATIENCE_SECS)
            shard.round, shard.state = round_number + 1, packing.pack(outcome.state)
            shard.sent_at, shard.halves = None, {}
            self._order(shard)

            answers = self._answers[round_number]
            answers[number] = ShardResult(
                self._shard_example.with_columns(training),
                outcome,
                Moments.of_joined(list(observations.values())[1:], training["reward"].size),
                actor.heartbeat,
            )
            if len(answers) == len(self._shards):
                self._registry.changed.notify_all()


def _irregularities(state: TrainState, results: list[ShardResult]) -> Iterator[str]:
    """Yields what makes the round after `state` differ from that of another run of the command."""
    cut = [shard for shard, each in enumerate(results) if not each.outcome.continued]
    if cut and state.iteration:
        logger.warning(
            "Shards %s started new episodes in iteration %d: their environments cannot be saved, "
            "and a restart or a change of actors cut them off.",
            cut,
            state.iteration + 1,
        )
        yield "Some shards started new episodes mid-run."
    for each in results:
        yield from each.outcome.notes
        if each.actor.platform != state.platform:
            yield f"An actor ran on {each.actor.platform}. The run began on {state.platform}."
        if modules := importing.differing(state.code, each.actor.code):
            yield f"An actor ran another version of {modules} than the learner."
