"""Describes a Reverb table as plain data."""

from typing import NamedTuple


class TableSpec(NamedTuple):
    """A table whose items are read oldest first."""

    name: str
    capacity: int  # In items.
    reads: int = 1  # An item is removed after this many reads. With 0, reads never remove it.
    blocks_when_full: bool = False  # If False, a full table drops its oldest item for a new one.
