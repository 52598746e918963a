"""TensorFlow graphs that run on the thread that calls them."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

_EXECUTOR = "SINGLE_THREADED_EXECUTOR"


def host() -> str:
    """This process's CPU: not a GPU, nor a TPU's own host. In a group it is not `localhost`."""
    return f"{context.context().host_address_space()}/device:CPU:0"


def inline(function: Callable[..., list[tf.Tensor]], *specs: tf.TensorSpec) -> Callable[..., Any]:
    """Traces `function`, from flat tensors to flat tensors, for calls on arrays.

    An ordinary `tf.function` hands its work to a pool of threads. On small graphs the handover
    costs more than the work, and a simulator called back from one may belong to its own thread.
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
