"""Opens the hardware that the learner was asked to use."""

import os
from typing import NamedTuple

import tensorflow as tf
from tensorflow.python.distribute import collective_all_reduce_strategy
from tensorflow.python.eager import context

from distrl.core.config import Config
from distrl.core.config_checks import check_replicas
from distrl.core.errors import DistrlError, FatalError
from distrl.core.group import Seat
from distrl.replay.service import loopback

_LOOPBACK = "127.0.0.1"


class Devices(NamedTuple):
    strategy: tf.distribute.Strategy | None  # None for a single device.
    description: str


def open_devices(config: Config, seat: Seat | None = None) -> Devices:
    """Call before any other TensorFlow operation: devices cannot be set up afterwards."""
    gpus = tf.config.list_physical_devices("GPU")
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)
    if seat:
        if gpus:
            tf.config.set_visible_devices(gpus[seat.rank % len(gpus)], "GPU")
        description = f"{len(seat.ports)} {'GPU' if gpus else 'CPU'} processes"
        return Devices(_across_processes(seat, on_gpu=bool(gpus)), description)
    if config.strategy == "default":
        return Devices(None, "GPU" if gpus else "CPU")
    if config.strategy == "tpu":
        strategy, kind = _tpu_strategy(config.tpu or "local"), "TPU cores"
    elif gpus:
        names = [f"GPU:{index}" for index in range(len(gpus))][: config.num_replicas]
        strategy, kind = tf.distribute.MirroredStrategy(names), "GPUs"
    else:
        strategy, kind = _mirrored_on_cpu(config.num_replicas or 1), "logical CPUs"

    count = strategy.num_replicas_in_sync
    if config.num_replicas not in (None, count):
        raise FatalError(f"--num_replicas={config.num_replicas}, but there are {count} {kind}.")
    check_replicas(config, count)
    return Devices(strategy, f"{count} {kind}")


def _mirrored_on_cpu(count: int) -> tf.distribute.Strategy:
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(
        cpu, [tf.config.LogicalDeviceConfiguration()] * count
    )
    names = [f"CPU:{index}" for index in range(count)]
    return tf.distribute.MirroredStrategy(names, tf.distribute.ReductionToOneDevice())


def _across_processes(seat: Seat, *, on_gpu: bool) -> tf.distribute.Strategy:
    # With either of these the strategy would wait for its peers while its port was still open.
    # Nor are they needed: the supervisor watches the group. Neither has a public switch.
    context.context().configure_coordination_service(service_type="")
    collective_all_reduce_strategy.CollectiveAllReduceExtended._enable_check_health = False
    os.environ["no_grpc_proxy"] = _LOOPBACK  # noqa: SIM112 - gRPC's spelling.

    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": [f"{_LOOPBACK}:{port}" for port in seat.ports]}),
        task_type="worker",
        task_id=seat.rank,
        num_accelerators={"GPU": int(on_gpu)},
    )
    # NCCL would listen on ports of its own.
    ring = tf.distribute.experimental.CommunicationImplementation.RING
    options = tf.distribute.experimental.CommunicationOptions(implementation=ring)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    try:
        loopback.confine(seat.ports[seat.rank])
    except loopback.ConfinementError as error:
        raise FatalError(f"{error} Use --num_learners=1.") from None
    seat.meet()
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
        kind = DistrlError if busy else FatalError  # An earlier learner may still hold it.
        raise kind(f"No TPU is available as --tpu={name}: {reason}") from None
