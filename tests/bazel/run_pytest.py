"""The main program of every Bazel test."""

import os
import sys

import pytest

if __name__ == "__main__":
    # Tests start Python processes, which must find the same packages.
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    report = f"--junitxml={os.environ['XML_OUTPUT_FILE']}"
    sys.exit(pytest.main(["-p", "no:cacheprovider", report, *sys.argv[1:]]))
