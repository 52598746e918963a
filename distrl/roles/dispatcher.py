"""Orders rounds from the actors, and puts their answers together."""

import collections
import dataclasses
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from distrl.core import protocol
from distrl.core.config import Config
from distrl.core.environment import Arrays
from distrl.core.errors import DistrlError
from distrl.core.policy import Exploration
from distrl.core.progress import Progress
from distrl.core.protocol import AnswerKey, Order, Outcome, Weights
from distrl.core.replay_spec import NORMALIZATION_TABLE, TRAINING_TABLE, item_columns
from distrl.core.sequence import Sequence
from distrl.ops.moments import Moments
from distrl.replay.connection import Connection
from distrl.replay.link import Subscription
from distrl.roles.roster import Roster, Worker

logger = logging.getLogger(__name__)

_MIN_PATIENCE_SECS, _MAX_PATIENCE_SECS = 1.5, 60.0
_GATHER_SECS, _GATHER_EXPECTED_SECS = 2.0, 15.0  # How long the first order waits for more actors.


class Answer(NamedTuple):
    """One round of one shard."""

    sequence: Sequence
    outcome: Outcome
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


class Dispatcher:
    """Each shard has at most one order out, sent as soon as the policy version for it exists.

    That bounds the policy lag and the tables' size with no other back-pressure.
    """

    def __init__(
        self,
        config: Config,
        progress: Progress,
        example: Sequence,
        normalized: tuple[int, ...],
        exploration: Callable[[int, int], Exploration],
        connection: Connection,
        roster: Roster,
        expected_actors: int | None,
        starts_actors: bool = False,
    ) -> None:
        """`example` is a shard's sequence, for its shapes. The next two are the algorithm's.

        `starts_actors` says that a supervisor starts them, so that the user need not.
        """
        self._config, self._connection, self._roster = config, connection, roster
        self.example, self._expected_actors = example, expected_actors
        self._exploration, self._gathered = exploration, False
        self._starts_actors = starts_actors
        self._shards = [
            _Shard(number, progress.iteration, protocol.pack(state))
            for number, state in enumerate(progress.shards)
        ]
        self._policies = {v: protocol.pack(policy) for v, policy in progress.policies.items()}
        self._versions_held: dict[Worker, int] = {}
        self._answers: dict[int, dict[int, Answer]] = collections.defaultdict(dict)
        self.loads: collections.Counter[Worker | None] = collections.Counter()  # Shards per actor.

        for table, names in item_columns(example, normalized).items():

            def receive(*columns: Any, table: str = table, names: Any = names) -> None:
                self._receive(table, dict(zip(names, columns, strict=True)))

            connection.subscribe(Subscription(table, receive))
        roster.on_tick = self._review_orders

    def publish(self, version: int, policy: Arrays) -> None:
        packed = protocol.pack(policy)
        with self._roster.changed:
            self._policies[version] = packed
            self._policies.pop(version - self._config.policy_lag - 1, None)
            for shard in self._shards:
                self._order(shard)

    def collect(self, round_number: int, timeout_secs: float) -> list[Answer]:
        """Waits for a round, in shard order, for as long as there are actors to work on it."""
        roster = self._roster
        with roster.changed:
            last_staffed = reminded = roster.clock()
            while len(self._answers[round_number]) < len(self._shards):
                roster.changed.wait()
                now = roster.clock()
                if roster.workers("actor"):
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

    def _review_orders(self) -> None:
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
        actors = self._roster.workers("actor")
        if len(actors) >= min(self._expected_actors or len(self._shards), len(self._shards)):
            return True
        limit = _GATHER_EXPECTED_SECS if self._expected_actors else _GATHER_SECS
        return bool(actors) and self._roster.clock() - actors[-1].joined_at > limit

    def _order(self, shard: _Shard) -> None:
        version = self._config.policy_version_for(shard.round)
        due = shard.round < self._config.final_iteration and version in self._policies
        if not (
            due and self._gathered and shard.sent_at is None and (actor := self._assign(shard))
        ):
            return
        if self._versions_held.get(actor) != version:
            self._versions_held[actor] = version
            weights = Weights(actor.recipient, version)
            self._connection.send(actor.mailbox, weights, self._policies[version])
        exploration = self._exploration(shard.round * self._config.batch_size, shard.number)
        place = (shard.number, shard.round, version)
        order = Order(actor.recipient, *place, list(exploration), release=bool(shard.heir))
        self._connection.send(actor.mailbox, order, shard.state)
        shard.sent_at = self._roster.clock()

    def _assign(self, shard: _Shard) -> Worker | None:
        """A shard stays with its actor, unless that one is gone or has two more than another.

        It then moves after one more round, so that its environments are never open in both.
        """
        current = shard.actor
        lightest = min(self._roster.workers("actor"), key=self.loads.__getitem__, default=None)
        if not (current and current.present):
            self._place(shard, lightest, heir=None)
        elif not shard.heir and self.loads[current] - self.loads[lightest] >= 2:
            self._place(shard, current, heir=lightest)
        return shard.actor

    def _place(self, shard: _Shard, actor: Worker | None, heir: Worker | None) -> None:
        """A shard that is on its way counts among its heir's."""
        if owner := shard.heir or shard.actor:
            self.loads -= collections.Counter([owner])
        if owner := heir or actor:
            logger.debug("Shard %d goes to %s.", shard.number, owner.name)
            self.loads[owner] += 1
        shard.actor, shard.heir = actor, heir

    def _receive(self, table: str, columns: dict[str, Any]) -> None:
        sender, number, round_number = AnswerKey.decode(columns["key"])
        with self._roster.changed:
            actor = next((a for a in self._roster.workers("actor") if a.recipient == sender), None)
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
            outcome = Outcome.decode(training["outcome"])
            # On a slow link an answer is long on its way while the actor sits idle.
            took_secs = self._roster.clock() - (shard.sent_at or self._roster.clock())
            shard.patience_secs = min(max(2 * took_secs, _MIN_PATIENCE_SECS), _MAX_PATIENCE_SECS)
            shard.round, shard.state = round_number + 1, protocol.pack(outcome.state)
            shard.sent_at, shard.halves = None, {}
            self._order(shard)

            answers = self._answers[round_number]
            answers[number] = Answer(
                self.example.with_columns(training),
                outcome,
                Moments.of_joined(list(observations.values())[1:], training["reward"].size),
                actor.heartbeat,
            )
            if len(answers) == len(self._shards):
                self._roster.changed.notify_all()
