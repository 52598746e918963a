"""Loads the numerical libraries, quietly and set up as each role needs."""

import importlib
import os
import pathlib
import platform
import re
import sys
from importlib import metadata
from typing import Any, NoReturn

from distrl.launch import process
from distrl.monitoring import logs


def prepare() -> None:
    """The first thing a command does once its flags are known to be good."""
    logs.take_over_stderr()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # Its kernels are slower on small batches, and it is on by default for some processors only.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    sys.path.append(os.getcwd())  # For --env_name=module:Name-v0.


def hide_accelerators() -> None:
    """For every process but the learner. It must come first: TensorFlow opens a TPU as it loads."""
    os.environ.update(CUDA_VISIBLE_DEVICES="", TPU_LOAD_LIBRARY="0")
    os.environ.pop("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", None)
    os.environ.pop("NEXT_PLUGGABLE_DEVICE_USE_C_API", None)


def load(module: str) -> Any:
    """Imports a module that brings TensorFlow with it, which takes seconds."""
    with logs.quiet_imports():
        return importlib.import_module(module)


def run(module: str, function: str, *arguments: Any, accelerators: bool = False) -> NoReturn:
    """Makes this process one call of `function`, whose first parameter is the cleanup stack."""
    prepare()
    if not accelerators:
        hide_accelerators()
    process.run(lambda stack: getattr(load(module), function)(stack, *arguments))


def use_threads(count: int) -> None:
    """Call before any TensorFlow operation. The count changes how sums are rounded."""
    threading = load("tensorflow").config.threading
    threading.set_intra_op_parallelism_threads(count)


def describe_platform() -> str:
    """All that can change a result bit for bit, apart from the settings."""
    versions = [f"{name} {metadata.version(name)}" for name in ("mujoco", "gymnasium", "numpy")]
    model = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return ", ".join([f"tensorflow {load('tensorflow').__version__}", *versions, processor])
