import json
import subprocess
import sys

import pytest

from tests.commands import DEADLINE_SECS, REPOSITORY

pytestmark = pytest.mark.slow


def example(name, *arguments, stdin=""):
    command = [sys.executable, "-m", f"experiments.examples.{name}", *arguments]
    done = subprocess.run(
        command, cwd=REPOSITORY, input=stdin, capture_output=True, text=True, timeout=DEADLINE_SECS
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_network_from_a_script_is_trained_and_served(tmp_path):
    assert example("custom_network", tmp_path, "--total_env_steps=1")[-1][:-1] == "First action: "

    requests = '{"observation": [0, 0, 0.1, 0], "first": true}\n{"observation": [0]}\nhello\n'
    good, short, garbled = map(json.loads, example("serve_policy", tmp_path, stdin=requests))
    assert good["action"] in (0, 1)
    assert "must be (4,)" in short["error"] and "JSON" in garbled["error"]
