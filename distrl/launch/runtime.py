"""Loads the numerical libraries, quietly and set up as each role needs."""

import contextlib
import gc
import importlib
import os
import pathlib
import platform
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from typing import Any, NoReturn, cast

from distrl.errors import FatalError
from distrl.monitoring import logs
from distrl.system import limits, process

# How XLA compiles for a CPU. Other devices ignore all of these but the second.
XLA_FLAGS = " ".join(
    [
        # Together these halve the time to compile an update, which every launch waits for.
        "--xla_backend_extra_options="
        "xla_cpu_disable_new_fusion_emitters=true,xla_cpu_disable_loop_unrolling=true",
        # A sum is then one kernel, which the next flags let XLA vectorize. The order of additions
        # changes once, at compile time; NaNs, infinities, division and functions stay exact.
        "--xla_disable_hlo_passes=tree_reduction_rewriter",
        "--xla_cpu_prefer_vector_width=512",
        "--xla_cpu_enable_fast_math=true",
        *(
            f"--xla_cpu_fast_math_honor_{what}=true"
            for what in ("nans", "infs", "division", "functions")
        ),
    ]
)


def prepare() -> None:
    """The first thing a command does once its flags are known to be good."""
    logs.take_over_stderr()
    limits.require_address_space()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # It doubles the speed of convolutions, and is on by default for some processors only.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
    os.environ["XLA_FLAGS"] = f"{XLA_FLAGS} {os.environ.get('XLA_FLAGS', '')}"
    # An environment may fork. gRPC need not prepare for that, as the children never use it.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # TensorFlow would otherwise read a file in Cloud Storage with the length that it had before.
    os.environ.update(GCS_STAT_CACHE_MAX_AGE="0", GCS_READ_CACHE_MAX_SIZE_MB="0")
    del sys.argv[1:]  # A user's module may parse the command line as it is imported.


def hide_accelerators() -> None:
    """For every process but the learner. It must come first: TensorFlow opens a TPU as it loads."""
    os.environ.update(CUDA_VISIBLE_DEVICES="", TPU_LOAD_LIBRARY="0", TPU_LIBRARY_PATH=os.devnull)
    os.environ.pop("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", None)
    os.environ.pop("NEXT_PLUGGABLE_DEVICE_USE_C_API", None)


@contextlib.contextmanager
def hiding_accelerators() -> Iterator[None]:
    """Hides them from what is imported meanwhile, but not from processes that are started later."""
    before = dict(os.environ)
    hide_accelerators()
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def require_tensorflow_unused(flag: str) -> None:
    """Refuses a module that ran TensorFlow as it was imported, after which a fork would hang."""
    if tensorflow := sys.modules.get("tensorflow"):
        count = tensorflow.config.threading.get_intra_op_parallelism_threads()
        try:
            use_threads(count + 1)  # TensorFlow refuses this once it has run anything.
        except RuntimeError:
            raise FatalError(
                f"The module of {flag} runs TensorFlow as it is imported. Make its tensors and "
                "variables inside functions or methods."
            ) from None
        use_threads(count)


def load(module: str) -> Any:
    """Imports a module that brings TensorFlow with it, which takes seconds."""
    if module in sys.modules:
        return sys.modules[module]
    # Its objects all stay, so searching them for garbage, now or later, would only take time.
    gc.disable()
    try:
        with logs.quiet_imports(), _deferring_keras():
            return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _deferring_keras() -> Iterator[None]:
    """Keeps TensorFlow from importing Keras, which only a user's torso needs.

    Keras brings matplotlib, and pandas and others if they are there, at a fifth of the import time
    or more. TensorFlow goes on if this module of it is missing, and `tf.keras` loads on first use.
    """
    name, modules = "keras.src.optimizers", cast(dict[str, Any], sys.modules)
    if "tensorflow" in modules or name in modules:
        yield
        return
    modules[name] = None
    try:
        yield
    finally:
        del modules[name]


def run(module: str, function: str, *arguments: Any) -> NoReturn:
    """Makes this process one call of `function`, whose first parameter is the cleanup stack."""
    prepare()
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
