"""Replay as plain data. The server's tables, the writers and the datasets all follow from it."""

from typing import Any, NamedTuple

from distrl.core.config import Config
from distrl.core.sequence import Sequence

TRAINING_TABLE = "training_table"
NORMALIZATION_TABLE = "normalization_table"


class TableSpec(NamedTuple):
    """A queue of items, each one shard's sequence for one round."""

    name: str
    capacity: int  # In items.
    columns: tuple[str, ...]  # Fields of `Sequence`, and the protocol's key and outcome.


ReplaySpec = tuple[TableSpec, ...]


def from_json(tables: list[Any]) -> ReplaySpec:
    return tuple(TableSpec(name, capacity, tuple(columns)) for name, capacity, columns in tables)


def on_policy_queues(config: Config) -> ReplaySpec:
    """Every sequence is read once for training, and its observations once for normalizing."""
    capacity = config.replay_capacity // config.shard_size
    return (
        TableSpec(TRAINING_TABLE, capacity, ("key", "outcome", *Sequence._fields)),
        TableSpec(NORMALIZATION_TABLE, capacity, ("key", "observation")),
    )
