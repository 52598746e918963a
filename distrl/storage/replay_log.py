"""Stores the replay buffer's content as a log, so that each checkpoint writes only the new rows."""

import collections
import io
import logging
import re
from collections.abc import Iterator

import numpy as np

from distrl.core import row_layout
from distrl.core.sequence_batch import SequenceBatch
from distrl.errors import FatalError
from distrl.storage import records
from distrl.storage.checkpoints import DAMAGE, open_archive
from distrl.storage.files import Folder

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # Format 1 did not store the layout of its rows.
_PLACE = "replay"
_NAME = re.compile(r"rows-(\d{12})-(\d{12})\.npz")
_PART_BYTES = 2**25


class ReplayLog:
    """The replay buffer's rows on disk, in part files that each hold a range of row numbers.

    A row is one environment's sequence, packed as bytes. Rows are numbered from the start of the
    run, and are dropped once they have left the buffer.
    """

    def __init__(self, folder: Folder, example: SequenceBatch, capacity: int, end: int) -> None:
        """`example` gives the layout of a row, and `capacity` the number of rows to keep.

        `end` is the number of rows that the checkpoint covers. Any later rows are discarded.
        """
        self._example, self._layout = example, row_layout.describe(example)
        self._folder, self._capacity, self._end = folder, capacity, end
        self._unsaved: collections.deque[np.ndarray] = collections.deque()
        self._unsaved_count = 0  # In rows.
        for name, first, _ in self._parts():
            if first >= end:
                folder.remove(name)

    def load(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yields (first row number, rows [N, bytes]) for each undamaged file, oldest first."""
        parts = self._parts()
        for (name, first, _), (_, end, _) in zip(
            parts, [*parts[1:], ("", self._end, 0)], strict=False
        ):
            try:
                with open_archive(self._folder.read(name) or b"") as archive:
                    version, rows = int(archive["format_version"]), archive["rows"]
                    layout = archive.get("layout")
            except DAMAGE as error:
                logger.warning("%s is damaged (%s), and left out.", self._folder.path(name), error)
                continue
            records.require_version(version, FORMAT_VERSION, self._folder.path(name))
            start = max(first, self._end - self._capacity)
            try:
                rows = row_layout.convert(rows[start - first : end - first], layout, self._example)
            except ValueError as error:
                raise FatalError(f"{self._folder.path(name)} does not fit: {error}.") from None
            yield start, rows

    def add(self, rows: np.ndarray) -> None:
        """Appends N packed sequences, `rows` [N, bytes], to the log.

        They stay in memory until `save` is called or `_PART_BYTES` have gathered.
        """
        self._unsaved.append(rows)
        self._end += len(rows)
        self._unsaved_count += len(rows)
        while self._unsaved and self._unsaved_count - len(self._unsaved[0]) >= self._capacity:
            self._take()
        if self._unsaved_count * rows.shape[1] >= _PART_BYTES:
            self.save()

    def save(self) -> None:
        """Writes all rows that are not yet on disk, in files of about `_PART_BYTES` at most."""
        while self._unsaved_count:
            first, parts = self._end - self._unsaved_count, [self._take()]
            size = parts[0].nbytes
            while self._unsaved and (size := size + self._unsaved[0].nbytes) <= _PART_BYTES:
                parts.append(self._take())
            rows, archive = np.concatenate(parts), io.BytesIO()
            np.savez_compressed(
                archive, format_version=FORMAT_VERSION, layout=self._layout, rows=rows
            )
            name = f"{_PLACE}/rows-{first:012d}-{first + len(rows):012d}.npz"
            self._folder.write(name, archive.getvalue())

    def prune(self) -> None:
        """Removes the log files whose rows have all left the replay buffer.

        Call this only after writing a checkpoint that covers every row added so far.
        """
        for name, _, end in self._parts():
            if end <= self._end - self._capacity:
                self._folder.remove(name)

    def _take(self) -> np.ndarray:
        self._unsaved_count -= len(self._unsaved[0])
        return self._unsaved.popleft()

    def _parts(self) -> list[tuple[str, int, int]]:
        matches = filter(None, map(_NAME.fullmatch, self._folder.names_in(_PLACE)))
        return [(f"{_PLACE}/{match[0]}", int(match[1]), int(match[2])) for match in matches]
