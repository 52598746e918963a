"""The BUILD files agree with the imports. They are read as Python, so Bazel is not needed."""

import ast
import functools
import re
import sys
from pathlib import Path

import pytest

from distrl.bin.main import COMMANDS

PACKAGE = Path(__file__).resolve().parents[1] / "distrl"
LAYERS = sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))
DISTRIBUTIONS = {"absl": "absl_py", "google": "protobuf", "grpc": "grpcio"}
SIBLINGS = {"private_port"}  # The replay service is a script, and imports the file beside it.
INDIRECT = {"envs": ["@pypi//imageio"]}


def targets(layer):
    found = {}

    def rule(name, **attributes):
        found[name] = attributes

    ignored = dict.fromkeys(["load", "glob"], lambda *_: [])
    exec((PACKAGE / layer / "BUILD").read_text(), ignored | {"py_library": rule, "py_binary": rule})
    return found


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
    yield from re.findall(r'\b(?:runtime\.run|load)\(\s*"([\w.]+)"', file.read_text())


@functools.cache
def needed_labels(layer):
    labels = {"//distrl:init", *INDIRECT.get(layer, [])}
    for file in (PACKAGE / layer).rglob("*.py"):
        for module in imported_modules(file):
            top, second, *_ = *module.split("."), None
            if top == "distrl" and second in LAYERS and second != layer:
                labels.add(f"//distrl/{second}")
            elif top not in {"distrl", *SIBLINGS, *sys.stdlib_module_names}:
                labels.add(f"@pypi//{DISTRIBUTIONS.get(top, top)}")
    return labels


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_depends_on_exactly_what_it_imports_and_may_see(layer):
    assert set(targets(layer)[layer]["deps"]) == needed_labels(layer)
    for other in LAYERS:
        if f"//distrl/{other}" in needed_labels(layer):
            assert f"//distrl/{layer}:__pkg__" in targets(other)[other]["visibility"], other


def test_every_command_has_a_binary():
    assert targets("bin").keys() == {"bin", "distrl", *COMMANDS}


def test_every_top_level_module_is_in_a_target():
    build = (PACKAGE / "BUILD").read_text()
    assert [path.name for path in PACKAGE.glob("*.py") if f'"{path.name}"' not in build] == []
