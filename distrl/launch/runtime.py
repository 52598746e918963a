"""Configures a role's process, and imports TensorFlow quickly and without its start-up notices."""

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

# XLA's compiler options for CPUs. Other devices ignore all but --xla_disable_hlo_passes.
XLA_FLAGS = " ".join(
    [
        # These two options halve the time to compile an update, which every launch waits for.
        "--xla_backend_extra_options="
        "xla_cpu_disable_new_fusion_emitters=true,xla_cpu_disable_loop_unrolling=true",
        # Without this pass a sum is one kernel, which the next flags let XLA vectorize. Additions
        # are reordered once, at compile time. NaNs, infinities, division and functions stay exact.
        "--xla_disable_hlo_passes=tree_reduction_rewriter",
        "--xla_cpu_prefer_vector_width=512",
        "--xla_cpu_enable_fast_math=true",
        *(
            f"--xla_cpu_fast_math_honor_{what}=true"
            for what in ("nans", "infs", "division", "functions")
        ),
    ]
)
_NO_ACCELERATORS = {  # Environment variables. None removes one.
    "CUDA_VISIBLE_DEVICES": "",
    "TPU_LOAD_LIBRARY": "0",
    "TPU_LIBRARY_PATH": os.devnull,
    "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": None,
    "NEXT_PLUGGABLE_DEVICE_USE_C_API": None,
}


def prepare() -> None:
    """Sets up logging and TensorFlow's environment variables, and checks `ulimit -v`.

    A command calls this first, as soon as its flags have been validated.
    """
    logs.take_over_stderr()
    limits.require_address_space()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # oneDNN doubles the speed of convolutions, but is on by default only for some processors.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
    os.environ["XLA_FLAGS"] = f"{XLA_FLAGS} {os.environ.get('XLA_FLAGS', '')}"
    # An environment may fork. gRPC need not prepare for that, as the children never use it.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # With these caches, TensorFlow would read a changed file in Cloud Storage at its old length.
    os.environ.update(GCS_STAT_CACHE_MAX_AGE="0", GCS_READ_CACHE_MAX_SIZE_MB="0")
    del sys.argv[1:]  # A user's module may parse the command line as it is imported.


def hide_accelerators() -> None:
    """Hides GPUs and TPUs from this process, as every process but the learner must.

    Call this before importing TensorFlow, which opens a TPU as it loads.
    """
    _set_environment(_NO_ACCELERATORS)


@contextlib.contextmanager
def hiding_accelerators() -> Iterator[None]:
    """Hides GPUs and TPUs from imports in the block, but not from processes started after it."""
    before = {name: os.environ.get(name) for name in _NO_ACCELERATORS}
    hide_accelerators()
    try:
        yield
    finally:
        _set_environment(before)


def _set_environment(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def require_tensorflow_unused(flag: str) -> None:
    """Raises FatalError if TensorFlow has run an operation, after which a fork would hang.

    `flag` is the setting, as typed, whose module has just been imported.
    """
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
    """Imports and returns a module that depends on TensorFlow. The first import takes seconds."""
    if module in sys.modules:
        return sys.modules[module]
    # The imported objects live as long as the process, so scanning them for garbage wastes time.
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

    Keras imports matplotlib, and pandas and others if installed, which takes a fifth of the import
    time or more. TensorFlow tolerates a missing `keras.src.optimizers`, so that module is blocked
    here. `tf.keras` still loads on first use.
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
    """Runs `module.function(stack, *arguments)` as this whole process, with accelerators hidden.

    `stack` is the cleanup stack of `system.process.run`.
    """
    prepare()
    hide_accelerators()
    process.run(lambda stack: getattr(load(module), function)(stack, *arguments))


def use_threads(count: int) -> None:
    """Lets each TensorFlow operation use `count` threads, which affects how sums are rounded.

    Call this before any TensorFlow operation.
    """
    threading = load("tensorflow").config.threading
    threading.set_intra_op_parallelism_threads(count)


def describe_platform() -> str:
    """Returns the library versions and the CPU model, which can change a run's exact results."""
    versions = [f"{name} {metadata.version(name)}" for name in ("mujoco", "gymnasium", "numpy")]
    model = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return ", ".join([f"tensorflow {load('tensorflow').__version__}", *versions, processor])
