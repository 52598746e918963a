"""TensorFlow graphs that run on the thread that calls them."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

_EXECUTOR = "SINGLE_THREADED_EXECUTOR"


def host() -> str:
    """Returns the device name of this process's CPU, never that of a GPU or of a TPU's host.

    In a group of learners, the job in that name is not `localhost`.
    """
    return f"{context.context().host_address_space()}/device:CPU:0"


def inline(function: Callable[..., list[tf.Tensor]], *specs: tf.TensorSpec) -> Callable[..., Any]:
    """Traces `function` for `specs`, and returns a version that takes and returns NumPy arrays.

    `function` takes tensors and returns a flat list of tensors. The result runs on the calling
    thread, whereas an ordinary `tf.function` hands its work to a thread pool. On small graphs that
    handover costs more than the work, and a simulator that the graph calls back may work only on
    the thread that created it.
    """
    with tf.experimental.function_executor_type(_EXECUTOR):
        traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    traced.add_to_graph()
    captured, types = traced.captured_inputs, [output.dtype for output in traced.outputs]

    def call(*arrays: Any) -> list[Any]:
        inputs = [*map(tf.constant, arrays), *captured]
        outputs = tf.raw_ops.StatefulPartitionedCall(
            args=inputs, Tout=types, f=traced, executor_type=_EXECUTOR
        )
        return [output.numpy() for output in outputs]

    return call
