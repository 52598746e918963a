"""Puts a report's files in a folder, replacing an earlier report and nothing else."""

import hashlib
import os

from distrl.errors import FatalError
from distrl.storage.files import Folder

_MANIFEST = ".distrl-report"  # The digest and name of each file that a report wrote.


def replace(folder: Folder, files: dict[str, bytes]) -> None:
    """Writes `files` to `folder`, and removes the files that only an earlier report had.

    A file counts as a report's only while its digest matches the manifest. Raises `FatalError`
    rather than overwrite any other file.
    """
    with folder.locked(""):
        listed = set((folder.read(_MANIFEST) or b"").splitlines())
        names = {os.fsdecode(line.partition(b"  ")[2]) for line in listed} | files.keys()
        present = names.intersection(folder.names_in(""))
        ours = {name for name in present if _entry(name, folder.read(name) or b"") in listed}
        if foreign := sorted((present - ours) & files.keys()):
            raise FatalError(
                f"{folder.path(foreign[0])} is not a report's, or was edited since. "
                "Move it, or use another --out."
            )
        entries = {_entry(name, data) for name, data in files.items()}
        _list(folder, listed | entries)  # After a crash, the manifest lists old and new files.
        for name, data in files.items():
            folder.write(name, data)
        for name in ours - files.keys():
            folder.remove(name)
        _list(folder, entries)


def _entry(name: str, data: bytes) -> bytes:
    return os.fsencode(f"{hashlib.sha256(data).hexdigest()}  {name}")


def _list(folder: Folder, entries: set[bytes]) -> None:
    folder.write(_MANIFEST, b"".join(entry + b"\n" for entry in sorted(entries)))
