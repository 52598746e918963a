"""Locates and builds the separate Python virtualenv in which the Reverb server runs."""

import contextlib
import fcntl
import hashlib
import logging
import os
import shutil
import subprocess
import time
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import platformdirs
import uv

from distrl.errors import FatalError, describe_exit
from distrl.replay.service import reverb_server

logger = logging.getLogger(__name__)

_PROGRAM = Path(reverb_server.__file__)
_PINS = tomllib.loads(_PROGRAM.with_name("pins.toml").read_text(encoding="utf-8"))
_PINS_ID = hashlib.sha256(repr(_PINS).encode()).hexdigest()[:12]
_LOCK = "distrl.lock"  # This file also marks a folder as one that distrl has built in.
# A build creates these entries, and removes nothing else from the folder.
_BUILT = ("built-*", "bin", "lib", "lib64", "pyvenv.cfg", "downloads")
_RECEIPT = f"built-{_PINS_ID}"  # Written last, so a build without it was interrupted.
_BUILD_BYTES = 1.2e9  # TensorFlow is unpacked whole before all but one library of it is removed.
_BUILD_SECS, _CHECK_SECS = 1800.0, 60.0
# With no network, uv's own settings would keep trying for most of a minute.
_UV_DEFAULTS = {"UV_HTTP_CONNECT_TIMEOUT": "4", "UV_HTTP_RETRIES": "1"}


class Installation(NamedTuple):
    """A Python virtualenv that holds Reverb, or will once it is built."""

    folder: Path
    named: bool  # True if --reverb_env gave the folder, and False if it is in the user's cache.

    def start(self, *descriptors: int) -> subprocess.Popen[str]:
        """Starts `service.reverb_server` in this virtualenv, and returns the child process.

        The child inherits the file `descriptors`, and is killed when the calling thread ends.
        """
        try:
            return subprocess.Popen(
                [self.folder / "bin/python", "-BEs", _PROGRAM],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=descriptors,
                text=True,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C must miss the server, which a clean stop may still need.
            )
        except OSError as error:
            raise self.damaged(f"its bin/python cannot be run: {error.strerror}") from None

    def damaged(self, cause: str) -> FatalError:
        """Returns an error that gives `cause` and the command that rebuilds the virtualenv."""
        flag = f" --reverb_env={self.folder}" if self.named else ""
        return FatalError(
            f"The replay service in {self.folder} is damaged or missing ({cause}). "
            f"`distrl setup{flag}` builds it."
        )


def ready(reverb_env: str | None) -> Installation:
    """Returns the Reverb virtualenv in the folder `reverb_env`, or with None the cached one.

    Only the cached one is built if absent. A `reverb_env` with no Python raises `FatalError`.
    """
    installation = _locate(reverb_env)
    receipt = installation.folder / _RECEIPT
    if installation.named and not (installation.folder / "bin/python").exists():
        raise installation.damaged("it has no bin/python")
    if not installation.named and not os.path.exists(receipt):
        with _locked(installation.folder) as lock:
            if not receipt.exists():
                _build(installation, lock)
    return installation


def set_up(reverb_env: str | None) -> Installation:
    """Builds a Python virtualenv with Reverb, unless a working one exists, and returns it.

    `reverb_env` is the virtualenv's folder. None selects a folder in the user's cache.
    """
    installation = _locate(reverb_env)
    folder = installation.folder
    ours = os.path.exists(folder / _LOCK)

    def works() -> bool:
        return (not ours or (folder / _RECEIPT).exists()) and problem_with(installation) is None

    if works():
        return installation
    if installation.named and not ours and any(folder.glob("*")):
        raise FatalError(
            f"--reverb_env={folder} holds other files and no working Reverb. Name an empty folder."
        )
    with _locked(folder) as lock:
        ours = True
        if not works():
            _build(installation, lock)
    return installation


def _locate(reverb_env: str | None) -> Installation:
    if reverb_env:
        return Installation(Path(reverb_env).expanduser().absolute(), named=True)
    return Installation(platformdirs.user_cache_path("distrl") / f"reverb-{_PINS_ID}", named=False)


def problem_with(installation: Installation) -> str | None:
    """Returns the reason why Reverb does not load in `installation`, or None if it loads."""
    try:
        process = installation.start()
    except FatalError:
        return "its Python does not start"
    with process:
        try:
            said, _ = process.communicate(timeout=_CHECK_SECS)
        except subprocess.TimeoutExpired:
            process.kill()
            return f"it did not load within {_CHECK_SECS:g} s"
    return (said.strip() or describe_exit(process.returncode)) if process.returncode else None


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[IO[Any]]:
    """Lets one process at a time build in `folder`, and turns an `OSError` into a `FatalError`.

    Yields the open lock file.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / _LOCK, "a") as lock:
            deadline = time.monotonic() + _BUILD_SECS
            if not _try_to_lock(lock):
                logger.info(
                    "Waiting for another process to build the replay service in %s.", folder
                )
                while not _try_to_lock(lock):
                    if time.monotonic() > deadline:
                        raise _cannot_build(
                            folder, f"another process has been building for {_BUILD_SECS:g} s."
                        )
                    time.sleep(0.1)
            yield lock
    except OSError as error:
        raise _cannot_build(
            folder, f"{error.strerror}. Set XDG_CACHE_HOME, or use --reverb_env, to go elsewhere."
        ) from None


def _try_to_lock(lock: IO[Any]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _build(installation: Installation, lock: IO[Any]) -> None:
    folder, version = installation.folder, _PINS["python"]
    _remove(folder, _BUILT)
    if (free := shutil.disk_usage(folder).free) < _BUILD_BYTES:
        raise _cannot_build(
            folder,
            f"that takes {_BUILD_BYTES / 1e9:g} GB for a moment, and the disk has {free / 1e9:.1f} "
            "GB free. Make room, or set XDG_CACHE_HOME to a folder on another disk.",
        )
    logger.info("Building the replay service in %s. This downloads about 230 MB, once.", folder)
    try:
        create = ["venv", "--no-project", "--allow-existing", f"--python={version}", str(folder)]
        if cause := _run_uv(create, folder, lock):
            raise _cannot_build(
                folder,
                f"Reverb needs Python {version}, which was neither found nor downloaded ({cause}). "
                f"Put a python{version} on the PATH.",
            )
        install = ["pip", "install", "--no-deps", f"--python={folder}", *_PINS["packages"]]
        if cause := _run_uv(install, folder, lock):
            raise _cannot_build(
                folder,
                f"its packages could not be installed ({cause}). Run `distrl setup` with a "
                "network, or set UV_DEFAULT_INDEX to a package index in reach.",
            )
        _remove(folder, ["downloads"])
        needed = folder / f"lib/python{version}/site-packages" / reverb_server.TENSORFLOW_LIBRARY
        _remove(needed.parent, ["*"], keep=needed)
        if problem := problem_with(installation):
            raise _cannot_build(folder, f"Reverb does not load on this machine ({problem}).")
    except FatalError:
        _remove(folder, _BUILT)
        raise
    (folder / _RECEIPT).touch()


def _run_uv(arguments: list[str], folder: Path, lock: IO[Any]) -> str | None:
    """Runs the installer uv with `arguments`. Returns None on success, or the cause of failure.

    `folder` is the virtualenv being built, and `lock` its open lock file, which uv inherits.
    """
    # With `--project`, the settings of a project in the working folder do not apply.
    options = ["--quiet", "--color=never", f"--project={folder}", f"--cache-dir={folder}/downloads"]
    try:
        done = subprocess.run(
            [uv.find_uv_bin(), *options, *arguments],
            capture_output=True,
            text=True,
            env=_UV_DEFAULTS | dict(os.environ) | {"UV_NO_WRAP": "1", "UV_LINK_MODE": "hardlink"},
            timeout=_BUILD_SECS,
            pass_fds=[lock.fileno()],  # If this process is killed, uv keeps the lock until done.
        )
    except subprocess.TimeoutExpired:
        return f"uv did not finish within {_BUILD_SECS:g} s"
    if done.returncode == 0:
        return None
    lines = [line.strip().partition(": ") for line in done.stderr.splitlines()]
    causes = [text for label, _, text in lines if label in ("error", "cause")]
    return causes[-1].rstrip(".") if causes else describe_exit(done.returncode)


def _remove(folder: Path, patterns: Iterable[str], keep: Path | None = None) -> None:
    for path in [path for pattern in patterns for path in folder.glob(pattern) if path != keep]:
        if path.is_dir(follow_symlinks=False):
            shutil.rmtree(path)
        else:
            path.unlink()


def _cannot_build(folder: Path, reason: str) -> FatalError:
    return FatalError(f"Cannot build the replay service in {folder}: {reason}")
