"""Replay as plain data. The server's tables, the writers and the readers all follow from it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from distrl.core.config import Config
from distrl.core.sequence import Sequence

TRAINING_TABLE = "training_table"
NORMALIZATION_TABLE = "normalization_table"


class TableSpec(NamedTuple):
    """A queue of items, each one shard's sequence for one round."""

    name: str
    capacity: int  # In items.


type ReplaySpec = tuple[TableSpec, ...]


def from_json(tables: list[Any]) -> ReplaySpec:
    return tuple(map(TableSpec._make, tables))


def queues(config: Config) -> ReplaySpec:
    lagging = config.num_envs * (config.policy_lag + 2)  # Room for an answer given twice.
    capacity = (lagging if config.replays else config.replay_capacity) // config.shard_size
    return TableSpec(TRAINING_TABLE, capacity), TableSpec(NORMALIZATION_TABLE, capacity)


def item_columns(example: Sequence, normalized: Iterable[int]) -> dict[str, tuple[str, ...]]:
    """What goes to each queue: all for training, and for statistics the `normalized` inputs."""
    return {
        TRAINING_TABLE: ("key", "outcome", *example.columns()),
        NORMALIZATION_TABLE: ("key", *(f"observation_{index}" for index in normalized)),
    }
