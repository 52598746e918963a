"""Opens the hardware that the learner was asked to use."""

from typing import NamedTuple

import tensorflow as tf

from distrl.core.config import Config
from distrl.core.errors import DistrlError, FatalError


class Devices(NamedTuple):
    strategy: tf.distribute.Strategy | None  # None for a single device.
    description: str


def open_devices(config: Config) -> Devices:
    """Call before any other TensorFlow operation: devices cannot be set up afterwards."""
    gpus = tf.config.list_physical_devices("GPU")
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)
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
    config.check_replicas(count)
    return Devices(strategy, f"{count} {kind}")


def _mirrored_on_cpu(count: int) -> tf.distribute.Strategy:
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(
        cpu, [tf.config.LogicalDeviceConfiguration()] * count
    )
    names = [f"CPU:{index}" for index in range(count)]
    return tf.distribute.MirroredStrategy(names, tf.distribute.ReductionToOneDevice())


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
