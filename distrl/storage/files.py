"""Files under one folder, on a local disk or wherever `tf.io.gfile` reaches."""

import contextlib
import fcntl
import os
import pathlib
import time
from collections.abc import Iterator
from typing import Any, Protocol

from distrl.errors import DistrlError, FatalError

# A bucket keeps, and bills, each version of a file that an append replaces.
_APPENDED_BYTES_PER_SEC = 100_000
_LONGEST_REST_SECS = 300.0  # Checkpoints wait for appends, and a preemption loses what came since.


class Folder(Protocol):
    """Names are relative, with slashes. A failure raises `DistrlError`, naming file and cause."""

    root: str
    remote: bool

    def path(self, name: str) -> str: ...

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    def write(self, name: str, data: bytes) -> None:
        """Whatever happens, the file holds either its old content or all of `data`."""

    def append(self, name: str, data: bytes) -> None: ...

    def may_append(self) -> bool:
        """False while appending had better wait. An object store rewrites a file to add to it."""

    def sync(self, name: str) -> None:
        """Makes what was appended survive a power cut."""

    def names_in(self, name: str) -> list[str]:
        """The sorted entries of a subfolder, which need not exist."""

    def remove(self, name: str) -> None:
        """The file need not exist."""

    def locked(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Makes a subfolder, and waits for its lock where the file system has locks."""


def open_folder(root: str) -> Folder:
    return RemoteFolder(root) if "://" in root else LocalFolder(root)


class LocalFolder:
    remote = False

    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(os.path.expanduser(root))

    def path(self, name: str) -> str:
        return os.path.join(self.root, name)

    def read(self, name: str) -> bytes | None:
        with self._file("read", name) as file, contextlib.suppress(FileNotFoundError):
            return file.read_bytes()
        return None

    def write(self, name: str, data: bytes) -> None:
        with self._file("write", name) as file:
            file.parent.mkdir(parents=True, exist_ok=True)
            partial = pathlib.Path(self.root, _partial(name))
            try:
                partial.write_bytes(data)
                _fsync(partial)
                partial.replace(file)
            finally:
                partial.unlink(missing_ok=True)
            _fsync(file.parent)

    def append(self, name: str, data: bytes) -> None:
        with self._file("write", name) as file:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("ab") as stream:
                stream.write(data)

    def may_append(self) -> bool:
        return True

    def sync(self, name: str) -> None:
        with self._file("write", name) as file, contextlib.suppress(FileNotFoundError):
            _fsync(file)

    def names_in(self, name: str) -> list[str]:
        with self._file("list", name) as folder:
            return sorted(os.listdir(folder)) if folder.is_dir() else []

    def remove(self, name: str) -> None:
        with self._file("remove", name) as file:
            file.unlink(missing_ok=True)

    @contextlib.contextmanager
    def locked(self, name: str) -> Iterator[None]:
        with self._file("write", name) as folder:
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            with contextlib.suppress(OSError):  # A child forked meanwhile would keep the lock.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    @contextlib.contextmanager
    def _file(self, verb: str, name: str) -> Iterator[pathlib.Path]:
        try:
            yield pathlib.Path(self.root, name)
        except OSError as error:
            raise FatalError(f"Cannot {verb} {self.path(name)}: {error.strerror}.") from None


class RemoteFolder:
    """Renames only single files. An object store copies them, and shows only whole objects."""

    remote = True

    def __init__(self, root: str) -> None:
        self.root = root.rstrip("/")
        self._rested_at = 0.0  # When the appends so far will have been paid for.

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def read(self, name: str) -> bytes | None:
        with self._gfile("read", name) as (gfile, path):
            if not gfile.exists(path):
                return None
            with gfile.GFile(path, "rb") as stream:
                return stream.read()

    def write(self, name: str, data: bytes) -> None:
        self._put(_partial(name), data, "wb")
        with self._gfile("write", name) as (gfile, path):
            gfile.rename(self.path(_partial(name)), path, overwrite=True)

    def append(self, name: str, data: bytes) -> None:
        self._put(name, data, "ab")
        with self._gfile("write", name) as (gfile, path):
            rest_secs = gfile.stat(path).length / _APPENDED_BYTES_PER_SEC
        now = time.monotonic()
        self._rested_at = min(max(self._rested_at, now) + rest_secs, now + _LONGEST_REST_SECS)

    def may_append(self) -> bool:
        return time.monotonic() >= self._rested_at

    def sync(self, name: str) -> None:
        """Closing an object has already stored it."""

    def names_in(self, name: str) -> list[str]:
        with self._gfile("list", name) as (gfile, path):
            # `isdir` answers False in an outage too, where `exists` raises.
            is_folder = gfile.isdir(path) or (gfile.exists(path) and gfile.isdir(path))
            entries = gfile.listdir(path) if is_folder else []
            return sorted(entry.rstrip("/") for entry in entries)

    def remove(self, name: str) -> None:
        with self._gfile("remove", name) as (gfile, path):
            if gfile.exists(path):
                gfile.remove(path)

    def locked(self, name: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _put(self, name: str, data: bytes, mode: str) -> None:
        with self._gfile("write", name) as (gfile, path):
            gfile.makedirs(os.path.dirname(path))
            with gfile.GFile(path, mode) as stream:
                stream.write(data)

    @contextlib.contextmanager
    def _gfile(self, verb: str, name: str) -> Iterator[tuple[Any, str]]:
        import tensorflow as tf  # Here, so that commands on local folders answer without it.

        try:
            yield tf.io.gfile, self.path(name)
        except tf.errors.OpError as error:
            outage = error.error_code in (
                tf.errors.UNAVAILABLE,
                tf.errors.ABORTED,
                tf.errors.DEADLINE_EXCEEDED,
            )
            kind = DistrlError if outage else FatalError
            raise kind(f"Cannot {verb} {self.path(name)}: {error.message}") from None


def _partial(name: str) -> str:
    """Where a file is written before it takes its name."""
    folder, file = os.path.split(name)
    return os.path.join(folder, f".{file}.partial")


def _fsync(path: pathlib.Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
