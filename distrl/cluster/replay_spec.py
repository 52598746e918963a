"""Describes a run's Reverb tables as plain data that the server, writers and readers share."""

from collections.abc import Iterable
from typing import Any

from distrl.cluster import protocol
from distrl.config.config import Config
from distrl.core.sequence_batch import SequenceBatch
from distrl.replay.tables import TableSpec

TRAINING_TABLE = "training_table"
NORMALIZATION_TABLE = "normalization_table"
# The capacity of each message table. A full table drops its oldest message, and a request that is
# lost in this way is sent again.
_MESSAGES_HELD = 4096


type ReplaySpec = tuple[TableSpec, ...]


def from_json(tables: list[Any]) -> ReplaySpec:
    """Rebuilds the table specs from the JSON lists in `RunAnnouncement.tables`."""
    return tuple(map(TableSpec._make, tables))


def queues(config: Config) -> ReplaySpec:
    """Returns the specs of the Reverb queues for training data and for normalization inputs.

    An item in either queue is one round of one shard.
    """
    lagging = config.num_envs * (config.policy_lag + 2)  # Leaves room for a duplicate round.
    capacity = (lagging if config.replays else config.replay_capacity) // config.shard_size
    names = (TRAINING_TABLE, NORMALIZATION_TABLE)
    return tuple(TableSpec(name, capacity, blocks_when_full=True) for name in names)


def all_tables(experience: ReplaySpec) -> list[TableSpec]:
    """Returns the tables that a server needs: the message tables and the `experience` queues."""
    messages = (protocol.REPORTS_TABLE, *protocol.MAILBOXES)
    return [
        TableSpec(protocol.ANNOUNCEMENT_TABLE, capacity=1, reads=0),
        *(TableSpec(name, _MESSAGES_HELD) for name in messages),
        *experience,
    ]


def item_columns(example: SequenceBatch, normalized: Iterable[int]) -> dict[str, tuple[str, ...]]:
    """Returns the names of the columns that an actor writes to each experience queue, by table.

    The training queue gets every column of a sequence like `example`. The normalization queue gets
    only the policy inputs whose indices are in `normalized`, for the observation statistics.
    """
    return {
        TRAINING_TABLE: ("key", "outcome", *example.columns()),
        NORMALIZATION_TABLE: ("key", *(f"observation_{index}" for index in normalized)),
    }
