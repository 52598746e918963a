"""The main program of every Bazel test."""

import os
import pwd
import shlex
import sys
from pathlib import Path

import pytest

_STOCK_PYTHON = Path(".venv-stock/bin/python")


def use_the_environments_that_make_built() -> None:
    """They are on another Python, so they cannot be among a test's deps."""
    # Bazel gives each test an empty HOME, where it would build the replay service again.
    os.environ.setdefault("XDG_CACHE_HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}/.cache")
    real = Path(__file__).resolve().parents[2] / _STOCK_PYTHON
    if real.exists() and not _STOCK_PYTHON.exists():
        _STOCK_PYTHON.parent.mkdir(parents=True, exist_ok=True)
        # With -E it ignores PYTHONPATH, whose packages are for this Python.
        _STOCK_PYTHON.write_text(f'#!/bin/sh\nexec {shlex.quote(str(real))} -E "$@"\n')
        _STOCK_PYTHON.chmod(0o755)


if __name__ == "__main__":
    use_the_environments_that_make_built()
    # Tests start Python processes, which must find the same packages.
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    report = f"--junitxml={os.environ['XML_OUTPUT_FILE']}"
    sys.exit(pytest.main(["-p", "no:cacheprovider", report, *sys.argv[1:]]))
