"""Reads and writes the files under one folder, on a local disk or through `tf.io.gfile`."""

import contextlib
import fcntl
import os
import pathlib
import time
from collections.abc import Iterator
from typing import Any, Protocol

from distrl.errors import DistrlError, FatalError

# Appends are rate-limited, because a bucket keeps and bills each file version that they replace.
_APPENDED_BYTES_PER_SEC = 100_000
# The pause is capped, because checkpoints wait for appends and a preemption loses unsaved work.
_MAX_PAUSE_SECS = 300.0


class Folder(Protocol):
    """A local or remote folder. Each `name` is a path relative to `root`, with forward slashes.

    A failed operation raises `DistrlError` with the file's path and the cause.
    """

    root: str
    remote: bool

    def path(self, name: str) -> str:
        """Returns the full path or URL of `name`."""

    def read(self, name: str) -> bytes | None:
        """Returns the file's content, or None if there is no such file."""

    def write(self, name: str, data: bytes) -> None:
        """Writes atomically: even after a crash, the file has its old content or all of `data`."""

    def append(self, name: str, data: bytes) -> None:
        """Appends `data` to the file, creating the file if needed. This is not atomic."""

    def may_append(self) -> bool:
        """Returns False while appends should be put off, to limit their cost.

        An object store rewrites the whole file for each append.
        """

    def sync(self, name: str) -> None:
        """Flushes the file to disk, so that appended data survives a power cut."""

    def names_in(self, name: str) -> list[str]:
        """Returns the sorted entries of a subfolder, or an empty list if it does not exist."""

    def remove(self, name: str) -> None:
        """Removes the file if it exists."""

    def locked(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Creates a local subfolder and holds its exclusive lock, if the file system has locks.

        Entering waits for the lock. For a remote folder this does nothing.
        """


def open_folder(root: str) -> Folder:
    """Returns a remote folder if `root` is a URL such as gs://bucket/run, or else a local one."""
    return RemoteFolder(root) if "://" in root else LocalFolder(root)


class LocalFolder:
    """A `Folder` on a mounted file system."""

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
            # Unlock explicitly, because a child that was forked meanwhile would keep the lock.
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    @contextlib.contextmanager
    def _file(self, verb: str, name: str) -> Iterator[pathlib.Path]:
        try:
            yield pathlib.Path(self.root, name)
        except OSError as error:
            raise FatalError(f"Cannot {verb} {self.path(name)}: {error.strerror}.") from None


class RemoteFolder:
    """A `Folder` that `tf.io.gfile` reaches, such as one in Cloud Storage.

    It renames only single files. An object store renames by copying, and never shows a partly
    written object.
    """

    remote = True

    def __init__(self, root: str) -> None:
        self.root = root.rstrip("/")
        self._next_append_at = 0.0  # The monotonic time from which `may_append` is True.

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
            pause_secs = gfile.stat(path).length / _APPENDED_BYTES_PER_SEC
        now = time.monotonic()
        self._next_append_at = min(
            max(self._next_append_at, now) + pause_secs, now + _MAX_PAUSE_SECS
        )

    def may_append(self) -> bool:
        return time.monotonic() >= self._next_append_at

    def sync(self, name: str) -> None:
        """Does nothing, because an object is stored as soon as it is closed."""

    def names_in(self, name: str) -> list[str]:
        with self._gfile("list", name) as (gfile, path):
            # `isdir` also returns False during an outage, so call `exists`, which raises then.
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
        import tensorflow as tf  # Imported late, so that local folders need no TensorFlow.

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
    """Returns the temporary name under which a file is written before it is renamed to `name`."""
    folder, file = os.path.split(name)
    return os.path.join(folder, f".{file}.partial")


def _fsync(path: pathlib.Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
