"""The content of the replay buffer, kept as a log so that a checkpoint adds only what is new."""

import collections
import io
import logging
import re
from collections.abc import Iterator

import numpy as np

from distrl.storage import records
from distrl.storage.checkpoints import DAMAGE, open_archive
from distrl.storage.files import Folder

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_PLACE = "replay"
_NAME = re.compile(r"rows-(\d{12})-(\d{12})\.npz")
_PART_BYTES = 2**25


class ReplayLog:
    """Rows are numbered from the start of the run. Those that left the buffer are dropped."""

    def __init__(self, folder: Folder, capacity: int, end: int) -> None:
        """`end` is the number of rows that the checkpoint covers. Any later ones are removed."""
        self._folder, self._capacity, self._end = folder, capacity, end
        self._unsaved: collections.deque[np.ndarray] = collections.deque()
        for name, first, _ in self._parts():
            if first >= end:
                folder.remove(name)

    def load(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yields the first number and the rows of each part that is whole, oldest first."""
        parts = self._parts()
        for (name, first, _), (_, end, _) in zip(
            parts, [*parts[1:], ("", self._end, 0)], strict=False
        ):
            try:
                with open_archive(self._folder.read(name) or b"") as archive:
                    version, rows = int(archive["format_version"]), archive["rows"]
            except DAMAGE as error:
                logger.warning("%s is damaged (%s), and left out.", self._folder.path(name), error)
                continue
            records.require_version(version, FORMAT_VERSION, self._folder.path(name))
            start = max(first, self._end - self._capacity)
            yield start, rows[start - first : end - first]

    def add(self, rows: np.ndarray) -> None:
        """Takes the same number of rows each time. Writes them once there are many."""
        self._unsaved.append(rows)
        self._end += len(rows)
        if (len(self._unsaved) - 1) * len(rows) >= self._capacity:
            self._unsaved.popleft()
        if len(self._unsaved) * rows.nbytes >= _PART_BYTES:
            self.save()

    def save(self) -> None:
        while unsaved := self._unsaved:
            first = self._end - sum(map(len, unsaved))
            count = min(len(unsaved), max(_PART_BYTES // unsaved[0].nbytes, 1))
            rows, archive = np.concatenate([unsaved.popleft() for _ in range(count)]), io.BytesIO()
            np.savez_compressed(archive, format_version=FORMAT_VERSION, rows=rows)
            name = f"{_PLACE}/rows-{first:012d}-{first + len(rows):012d}.npz"
            self._folder.write(name, archive.getvalue())

    def prune(self) -> None:
        """Call once the checkpoint that covers every row is written."""
        for name, _, end in self._parts():
            if end <= self._end - self._capacity:
                self._folder.remove(name)

    def _parts(self) -> list[tuple[str, int, int]]:
        matches = filter(None, map(_NAME.fullmatch, self._folder.names_in(_PLACE)))
        return [(f"{_PLACE}/{match[0]}", int(match[1]), int(match[2])) for match in matches]
