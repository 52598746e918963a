"""Installs a peer in a virtual environment of its own, and reads versions from one."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import uv
from errors import BenchmarkError

_INSTALL_TIMEOUT_SECS = 1800
_QUERY_TIMEOUT_SECS = 60
_PRINT_VERSIONS = (
    "import importlib.metadata as m, json, sys;"
    "print(json.dumps({name: m.version(name) for name in sys.argv[1:]}))"
)


def install(venv: Path, requirements: Path, python: str) -> None:
    """Makes `venv` satisfy `requirements`; does nothing if an earlier call did."""
    # Written last, so an interrupted installation is finished next time.
    receipt = venv / "installed.txt"
    wanted = requirements.read_text()
    if receipt.exists() and receipt.read_text() == wanted and (venv / "bin/python").exists():
        return
    print(f"Installing {requirements.name} into {venv}", file=sys.stderr, flush=True)
    for arguments in (
        ["venv", "--clear", "--no-project", f"--python={python}", venv],
        ["pip", "install", "--compile-bytecode", f"--python={venv}", "-r", requirements],
    ):
        _run([uv.find_uv_bin(), *arguments], _INSTALL_TIMEOUT_SECS)
    receipt.write_text(wanted)


def versions(venv: Path, packages: Sequence[str]) -> dict[str, str]:
    """Returns the version of each of `packages` in `venv`."""
    command = [venv / "bin/python", "-I", "-c", _PRINT_VERSIONS, *packages]
    return json.loads(_run(command, _QUERY_TIMEOUT_SECS))


def _run(command: Sequence[str | Path], timeout_secs: float) -> str:
    shown = " ".join(map(str, command))
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=timeout_secs, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchmarkError(f"`{shown}` failed: {error}") from error
    if done.returncode:
        raise BenchmarkError(f"`{shown}` failed:\n{(done.stderr or done.stdout)[-2000:]}")
    return done.stdout
