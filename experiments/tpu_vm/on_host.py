"""Runs on each host, in the folder it was copied to, with the standard library alone.

gcloud runs a command again when ssh drops, so each of these may be repeated safely.
"""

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

_PYTHON, _DISTRL = "venv/bin/python", "venv/bin/distrl"
# TensorFlow 2.15.0 and 2.15.1 need different versions of ml-dtypes.
_KEPT_FROM_IMAGE = ("tensorflow", "ml-dtypes")
_CHECK = """
import sys, tensorflow
if not tensorflow.__version__.startswith("2.15."):
    sys.exit(f"distrl needs TensorFlow 2.15, and this host has {tensorflow.__version__}.")
import reverb, distrl.launch.learner
"""
_STOP_SECS = 15.0


def install(kind: str) -> None:
    """On a TPU VM the environment sees the image's TensorFlow, and pip is never asked for one."""
    with contextlib.suppress(FileNotFoundError):
        os.chmod(KEY, 0o600)
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    lock = Path(f"python{version}.txt")
    if not lock.exists():
        sys.exit(f"distrl needs Python 3.10 or 3.11, and this host's python3 is {version}.")
    kept = _KEPT_FROM_IMAGE if kind == "tpu" else ()
    pins = [pin for pin in lock.read_text().splitlines() if pin.partition("==")[0] not in kept]
    # The image's own pip is visible too, and ensurepip may be missing.
    sharing = ["--system-site-packages", "--without-pip"] if kind == "tpu" else []
    (wheel,) = Path().glob("*.whl")
    _step("Making a virtual environment", ["python3", "-m", "venv", *sharing, "venv"])
    _step("pip", [_PYTHON, "-m", "pip", "install", "--quiet", "--no-deps", *pins, f"./{wheel}"])
    os.environ.update(TPU_LOAD_LIBRARY="0", TF_CPP_MIN_LOG_LEVEL="2")
    _step("Loading TensorFlow and Reverb", [_PYTHON, "-c", _CHECK])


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
