"""Sets up the learner's CPUs, GPUs or TPU, and the distribution strategy over them."""

import contextlib
import ctypes
import glob
import logging
import os
from typing import NamedTuple

import tensorflow as tf
from tensorflow.python.distribute import collective_all_reduce_strategy
from tensorflow.python.eager import context

from distrl.cluster.learner_group import LearnerGroup
from distrl.config.config import Config, check_replicas
from distrl.errors import DistrlError, FatalError
from distrl.replay.security import same_user
from distrl.replay.service import private_port

logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_NVIDIA_DEVICES = "/dev/nvidia[0-9]*"
# Without these flags each learner would autotune its own GPU kernels, which round differently.
_SAME_GPU_KERNELS = "--xla_gpu_autotune_level=0 --xla_gpu_exclude_nondeterministic_ops=true"


class Devices(NamedTuple):
    """The hardware that the learner trains on."""

    strategy: tf.distribute.Strategy | None  # None for a single device.
    description: str  # Shown on the console, such as "4 GPUs".
    kind: str  # CPU, GPU or TPU.


def open_devices(
    stack: contextlib.ExitStack, config: Config, learners: LearnerGroup | None = None
) -> Devices:
    """Sets up and returns the devices that `config` asks for, with their distribution strategy.

    With a group of `learners`, this process takes one device, and `stack` later closes its sockets.
    Call this before any other TensorFlow operation, because devices cannot be set up afterwards.
    """
    # With TensorFloat-32, GPUs and TPUs round the inputs of matrix products, so their results would
    # differ from those of the actors' CPUs.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    gpus = tf.config.list_physical_devices("GPU")
    kind = "TPU" if config.strategy == "tpu" else "GPU" if gpus else "CPU"
    if kind == "CPU" and (cause := why_no_gpu()):
        logger.warning("This machine has an NVIDIA GPU, but the learner uses the CPU: %s.", cause)
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)
    if learners:
        if gpus:
            tf.config.set_visible_devices(gpus[learners.rank % len(gpus)], "GPU")
        strategy = _across_processes(stack, learners, on_gpu=bool(gpus))
        return Devices(strategy, f"{len(learners.ports)} {kind} processes", kind)
    if config.strategy == "default":
        return Devices(None, kind, kind)
    if config.strategy == "tpu":
        strategy, units = _tpu_strategy(config.tpu or "local"), "TPU cores"
    elif gpus:
        names = [f"GPU:{index}" for index in range(len(gpus))][: config.num_replicas]
        strategy, units = tf.distribute.MirroredStrategy(names), "GPUs"
    else:
        strategy, units = _mirrored_on_cpu(config.num_replicas or 1), "logical CPUs"

    count = strategy.num_replicas_in_sync
    if config.num_replicas not in (None, count):
        raise FatalError(f"--num_replicas={config.num_replicas}, but there are {count} {units}.")
    check_replicas(config, count)
    return Devices(strategy, f"{count} {units}", kind)


def why_no_gpu() -> str | None:
    """Returns the reason why TensorFlow lists no GPU.

    Returns None if the machine has no NVIDIA GPU, or if the user has hidden it.
    """
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    if hidden or not glob.glob(_NVIDIA_DEVICES):
        return None
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError as error:
        return f"the driver's library cannot be loaded ({error})"
    if status:
        return f"the driver failed to start (cuInit gave CUDA error {status})"
    return "TensorFlow cannot load its CUDA libraries, which distrl's gpu extra installs"


def _mirrored_on_cpu(count: int) -> tf.distribute.Strategy:
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(
        cpu, [tf.config.LogicalDeviceConfiguration()] * count
    )
    names = [f"CPU:{index}" for index in range(count)]
    return tf.distribute.MirroredStrategy(names, tf.distribute.ReductionToOneDevice())


def _across_processes(
    stack: contextlib.ExitStack, learners: LearnerGroup, *, on_gpu: bool
) -> tf.distribute.Strategy:
    # Turn off the coordination service and the health check, neither of which has a public switch.
    # With either one, the strategy would wait for its peers while its port was still unprotected.
    # They are not needed, because the supervisor watches the learner group.
    context.context().configure_coordination_service(service_type="")
    collective_all_reduce_strategy.CollectiveAllReduceExtended._enable_check_health = False
    os.environ["no_grpc_proxy"] = _LOOPBACK  # noqa: SIM112 - gRPC's spelling.
    os.environ["TF_GRPC_REUSE_PORT"] = "true"  # `private_port` requires this.
    if on_gpu:
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_SAME_GPU_KERNELS}"

    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": [f"{_LOOPBACK}:{port}" for port in learners.ports]}),
        task_type="worker",
        task_id=learners.rank,
        num_accelerators={"GPU": int(on_gpu)},
    )
    # Use ring all-reduce, because NCCL would listen on ports of its own.
    ring = tf.distribute.experimental.CommunicationImplementation.RING
    options = tf.distribute.experimental.CommunicationOptions(implementation=ring)
    port, private = learners.ports[learners.rank], stack.enter_context(same_user.private_socket())
    try:
        with private_port.replaced_by(private.listener, port):
            strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    except private_port.PortError as error:
        raise FatalError(f"{error} Use --num_learners=1.") from None
    stack.enter_context(same_user.gateway(port, private.path))
    learners.meet()
    return strategy


def _tpu_strategy(name: str) -> tf.distribute.Strategy:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu=name)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ValueError, RuntimeError, ImportError, OSError) as error:
        reason = str(getattr(error, "message", error)).strip().partition("\n")[0]
        if "No OpKernel" in reason:
            reason = "this build of TensorFlow has no TPU support."
        busy = isinstance(error, tf.errors.UnavailableError | tf.errors.AbortedError)
        kind = DistrlError if busy else FatalError  # An earlier learner may still hold the TPU.
        raise kind(f"No TPU is available as --tpu={name}: {reason}") from None
