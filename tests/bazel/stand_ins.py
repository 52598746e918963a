"""Writes local stand-ins for all that Bazel would download, and a bazelrc that selects them.

Each package of this Python environment gets a folder of its own, as under rules_python, and the
interpreter gets none, so a target can import only what its deps reach.
"""

import platform
import re
import sys
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

HERE = Path(__file__).resolve().parent
PUBLIC = 'package(default_visibility = ["//visibility:public"])\n'
# Bazel 9's own dependencies, of which a Python build reads next to nothing.
MODULES = """apple_support buildozer platforms protobuf rules_cc rules_java rules_license
rules_python rules_shell zlib"""


def constraints(setting, values):
    lines = [f'constraint_setting(name = "{setting}")\n']
    lines += [f'constraint_value(name = "{v}", constraint_setting = "{setting}")\n' for v in values]
    return PUBLIC + "".join(lines)


def rule_sets(folder):
    host = ["@platforms//os:linux", f"@platforms//cpu:{platform.machine()}"]
    systems = ["android", "freebsd", "linux", "macos", "openbsd", "osx", "windows"]
    processors = ["aarch64", "arm", "arm64", "mips64", "ppc", "ppc64le", "riscv64", "s390x"]
    rules = (HERE / "python_rules.bzl").read_text()
    files = {
        "platforms/os/BUILD": constraints("os", systems),
        "platforms/cpu/BUILD": constraints("cpu", [*processors, "x86_32", "x86_64"]),
        "platforms/host/BUILD": f'{PUBLIC}platform(name = "host", constraint_values = {host})',
        "platforms/host/constraints.bzl": f"HOST_CONSTRAINTS = {host}",
        "rules_shell/shell/BUILD": "",
        "rules_shell/shell/sh_binary.bzl": "def sh_binary(**kwargs): native.filegroup(**kwargs)",
        "rules_python/python/BUILD": "",
        "rules_python/python/extensions/BUILD": "",
        "rules_python/python/rules.bzl": rules.replace("@HUB@", f"{folder}/hub").replace(
            "@PYTHON@", f"{folder}/python/bin/python"
        ),
    }
    for path in ("py_binary", "py_library", "py_test", "extensions/pip", "extensions/python"):
        name = Path(path).name
        text = f'load("//python:rules.bzl", _it = "{name}")\n{name} = _it\n'
        files[f"rules_python/python/{path}.bzl"] = text
    options = [f"--registry=file://{folder}/registry"]
    for name in MODULES.split():
        files[f"{name}/MODULE.bazel"] = f'module(name = "{name}")'
        options.append(f"--override_module={name}={folder}/{name}")
    return files | {"bazelrc": "".join(f"common {option}\n" for option in options)}


def target_name(distribution):
    return re.sub(r"[-.]", "_", distribution.lower())


def packages(folder):
    pins = (HERE.parents[1] / "requirements/python3.14.txt").read_text().split()
    names = [target_name(pin.partition("==")[0]) for pin in pins]
    labels = [f"@pypi//{name}" for name in names]
    files = {"hub/BUILD": "", "hub/requirements.bzl": f"all_requirements = {labels}"}
    for name in names:
        distribution, site = metadata.distribution(name), folder / "sites" / name
        site.mkdir(parents=True)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            (site / top).symlink_to(distribution.locate_file(top))
        needs = map(Requirement, distribution.requires or [])
        needed = {target_name(n.name) for n in needs if not n.marker or n.marker.evaluate()}
        files[f"hub/{name}/BUILD"] = (
            f'load("@rules_python//python:py_library.bzl", "py_library")\n{PUBLIC}'
            f'py_library(name = "{name}", imports = ["{site}"], '
            f"deps = {[f'//{other}' for other in names if other in needed]})\n"
        )
    return files


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    venv.create(root / "python", symlinks=True)
    (root / "registry").mkdir()
    for file_name, content in (rule_sets(root) | packages(root)).items():
        (root / file_name).parent.mkdir(parents=True, exist_ok=True)
        (root / file_name).write_text(content)
