"""Describes a Reverb table as plain data."""

from typing import NamedTuple


class TableSpec(NamedTuple):
    """A table whose items are read oldest first."""

    name: str
    capacity: int  # In items.
    reads: int = 1  # How often an item is read before it is removed. With 0 it stays.
    blocks_when_full: bool = False  # Otherwise the oldest item makes way for a new one.
