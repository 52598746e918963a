"""Detects that a run's folder has been moved, removed or taken by another run."""

import os

from distrl.errors import FatalError
from distrl.storage.files import Folder
from distrl.storage.records import CONFIG


class Presence:
    """Keeps a handle on a local run folder, so that the folder can be found after it is moved."""

    def __init__(self, folder: Folder, run_id: str | None = None) -> None:
        """`folder` must exist. If `run_id` is given, the folder must also keep holding that run."""
        self._folder, self._root, self._run_id = folder, folder.root, run_id
        self._handle = None if folder.remote else os.open(folder.root, os.O_PATH)

    def follow(self) -> None:
        """Updates `folder.root` if the folder has moved. Raises FatalError if the run is gone."""
        folder, handle, exists = self._folder, self._handle, True
        if handle is not None and not _is_at(handle, folder.root):
            place = os.readlink(f"/proc/self/fd/{handle}")
            if exists := _is_at(handle, place):
                folder.root = place
        if exists and self._run_id:
            exists = self._run_id.encode() in (folder.read(CONFIG) or b"")
        if not exists:
            raise FatalError(f"The run in {self._root} is gone: it was removed or replaced.")

    def require_in_place(self) -> None:
        """Raises FatalError if the run is gone, or if its folder has moved."""
        self.follow()
        if self._folder.root != self._root:
            raise FatalError(
                f"The run folder {self._root} is gone: it was moved, so the run has stopped. "
                f"Resume it with --root_dir={self._folder.root}."
            )


def _is_at(handle: int, path: str) -> bool:
    return os.path.exists(path) and os.path.samestat(os.fstat(handle), os.stat(path))
