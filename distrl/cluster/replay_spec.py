"""Replay as plain data. The server's tables, the writers and the readers all follow from it."""

from collections.abc import Iterable
from typing import Any

from distrl.cluster import protocol
from distrl.config.config import Config
from distrl.core.sequence_batch import SequenceBatch
from distrl.replay.tables import TableSpec

TRAINING_TABLE = "training_table"
NORMALIZATION_TABLE = "normalization_table"
_MESSAGES_HELD = 4096  # Per table of messages. Older ones make way, and are asked for again.


type ReplaySpec = tuple[TableSpec, ...]


def from_json(tables: list[Any]) -> ReplaySpec:
    return tuple(map(TableSpec._make, tables))


def queues(config: Config) -> ReplaySpec:
    lagging = config.num_envs * (config.policy_lag + 2)  # Room for an answer given twice.
    capacity = (lagging if config.replays else config.replay_capacity) // config.shard_size
    names = (TRAINING_TABLE, NORMALIZATION_TABLE)
    return tuple(TableSpec(name, capacity, blocks_when_full=True) for name in names)


def all_tables(experience: ReplaySpec) -> list[TableSpec]:
    """Returns the tables that a server needs: those of messages, and the queues `experience`."""
    messages = (protocol.REPORTS_TABLE, *protocol.MAILBOXES)
    return [
        TableSpec(protocol.ANNOUNCEMENT_TABLE, capacity=1, reads=0),
        *(TableSpec(name, _MESSAGES_HELD) for name in messages),
        *experience,
    ]


def item_columns(example: SequenceBatch, normalized: Iterable[int]) -> dict[str, tuple[str, ...]]:
    """What goes to each queue: all for training, and for statistics the `normalized` inputs."""
    return {
        TRAINING_TABLE: ("key", "outcome", *example.columns()),
        NORMALIZATION_TABLE: ("key", *(f"observation_{index}" for index in normalized)),
    }
