"""Plays exports in the environment that has TensorFlow 2.15 and TF-Agents as released."""

import json
import subprocess

import pytest

from tests.commands import DEADLINE_SECS, REPOSITORY, STOCK_PYTHON


def play_on_tensorflow_2_15(steps_by_path):
    """See `stock/play_export.py`."""
    if not STOCK_PYTHON.exists():
        pytest.skip("There is no .venv-stock, which `make test` builds.")
    done = subprocess.run(
        [STOCK_PYTHON, "-I", REPOSITORY / "tests/stock/play_export.py"],
        input=json.dumps(steps_by_path),
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECS,
    )
    assert done.returncode == 0, done.stderr
    played = json.loads(done.stdout.splitlines()[-1])
    assert all(each["tensorflow"].startswith("2.15.") for each in played.values())
    return played
