"""Runs on each host, in the folder it was copied to, with the standard library alone.

gcloud runs a command again when ssh drops, so each of these may be repeated safely. The image's
own python3 runs this file, and may be as old as 3.8.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

KEY = "cluster.key"
REPLY_MARK = "distrl-reply:"
REVERB_ENV = "reverb"
PYTHON_VERSION = "3.13"  # The last that TensorFlow's TPU build exists for.
LOCKS = {"cpu": f"python{PYTHON_VERSION}.txt", "tpu": "tpu.txt"}

_UV, _PYTHON, _DISTRL = "./uv", "venv/bin/python", "venv/bin/distrl"
_LIBTPU = Path(f"venv/lib/python{PYTHON_VERSION}/site-packages/libtpu/libtpu.so")
_CHECK = """
from distrl.launch import runtime
runtime.hide_accelerators()
runtime.load("distrl.launch.learner")
"""
_STOP_SECS = 15.0


def install(kind: str) -> None:
    """Brings Python, TensorFlow and the replay service, and uses no package of the image."""
    with contextlib.suppress(FileNotFoundError):
        os.chmod(KEY, 0o600)
    os.chmod(_UV, 0o700)
    # Removing this folder then removes all that was installed.
    os.environ.update(
        UV_CACHE_DIR=os.path.abspath("cache"), UV_PYTHON_INSTALL_DIR=os.path.abspath("pythons")
    )
    (wheel,) = Path().glob("*.whl")
    venv = [_UV, "venv", "--quiet", "--no-project", "--allow-existing"]
    _step(f"Getting Python {PYTHON_VERSION}", [*venv, f"--python={PYTHON_VERSION}", "venv"])
    pip = [_UV, "pip", "install", "--quiet", f"--python={_PYTHON}", "--compile-bytecode"]
    _step("Installing packages", [*pip, "--no-deps", f"--requirement={LOCKS[kind]}", f"./{wheel}"])
    if kind == "tpu":
        _step("Building the replay service", [_DISTRL, "setup", f"--reverb_env={REVERB_ENV}"])
    _step("Loading TensorFlow", [_PYTHON, "-c", _CHECK])


def start(number: str, copies: str, *arguments: str) -> None:
    """Leaves a keeper in a session of its own. It holds a lock on the log as long as it lives."""
    if Path(f"{number}.pid").exists():
        return
    stop()
    with open(f"{number}.log", "ab") as log:
        fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        keeper = subprocess.Popen(
            [sys.executable, Path(__file__).name, "keep", number, copies, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    _write(f"{number}.pid", keeper.pid)


def keep(number: str, copies: str, *arguments: str) -> None:
    """Waits for the processes, and records the first exit code that is not 0."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # They get it too, and end in their own time.
    if _LIBTPU.exists():  # `distrl train` hides it from all but the learner.
        os.environ.update(
            NEXT_PLUGGABLE_DEVICE_USE_C_API="true",
            TF_PLUGGABLE_DEVICE_LIBRARY_PATH=str(_LIBTPU.resolve()),
            TPU_LIBRARY_PATH=str(_LIBTPU.resolve()),
        )
    with open(f"{number}.log", "ab") as log:  # Opened anew, so that they do not share the lock.
        command = [_DISTRL, *arguments]
        processes = [subprocess.Popen(command, stdout=log, stderr=log) for _ in range(int(copies))]
    codes = [process.wait() for process in processes]
    _write(f"{number}.exit", next(filter(None, codes), 0))


def poll(number: str, offset: str) -> None:
    running = _is_running(number)  # First, so that nothing is written after a last poll.
    with open(f"{number}.log", "rb") as log:
        log.seek(int(offset))
        output = log.read()
    if running:
        output = output[: output.rfind(b"\n") + 1]
    ended = Path(f"{number}.exit")
    reply = {
        "output": output.decode(errors="replace"),
        "offset": int(offset) + len(output),
        "running": running,
        "exit_code": int(ended.read_text()) if not running and ended.exists() else None,
    }
    print(REPLY_MARK + json.dumps(reply))


def stop() -> None:
    """SIGTERM first, on which the learner saves a checkpoint."""
    for file in Path().glob("*.pid"):
        for number in (signal.SIGTERM, signal.SIGKILL):
            if _is_running(file.stem):  # Otherwise the id may be another process's by now.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(int(file.read_text()), number)
            deadline = time.monotonic() + _STOP_SECS
            while _is_running(file.stem) and time.monotonic() < deadline:
                time.sleep(0.05)


def _is_running(number: str) -> bool:
    with open(f"{number}.log", "rb") as log:
        try:
            fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _step(what: str, command: list[str]) -> None:
    if code := subprocess.call(command, stdout=sys.stderr):
        sys.exit(f"{what} failed with exit code {code}.")


def _write(name: str, value: int) -> None:
    partial = Path(f"{name}.partial")
    partial.write_text(str(value))
    partial.replace(name)


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    _COMMANDS = {each.__name__: each for each in (install, start, keep, poll, stop)}
    _COMMANDS[sys.argv[1]](*sys.argv[2:])
