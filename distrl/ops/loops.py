"""Loops and reshapes over structures of tensors, with shapes that stay static."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

map_structure = tf.nest.map_structure


def merged(tensor: tf.Tensor) -> tf.Tensor:
    """Merges the first two axes: [X, Y, ...] becomes [X * Y, ...]."""
    return tf.reshape(tensor, [-1, *tensor.shape[2:]])


def split(tensor: tf.Tensor, leading: Any) -> tf.Tensor:
    """Splits the first axis into the sizes `leading`: [N, ...] becomes [*leading, ...]."""
    return tf.reshape(tensor, [*leading, *tensor.shape[1:]])


def unfused(tensors: Any) -> Any:
    """Returns a structure of `tensors` unchanged, but makes XLA compute them in full before use.

    On a CPU, XLA would otherwise fuse a gather or a concatenation into the kernels that read its
    result, which then process one element at a time. This operation has no gradient, and works only
    under XLA.
    """
    return tf.nest.pack_sequence_as(tensors, xla.optimization_barrier(*tf.nest.flatten(tensors)))


def scan(body: Callable[[Any, Any], tuple[Any, Any]], state: Any, count: int) -> tuple[Any, Any]:
    """Runs `state, output = body(state, i)` for each i in `range(count)`, as a graph loop.

    Returns the last state and the outputs, each stacked to [count, ...].
    """
    if count == 1:
        state, output = body(state, 0)
        return state, map_structure(lambda part: part[None], output)
    traced = tf.function(body, autograph=False).get_concrete_function(state, tf.constant(0))
    arrays = map_structure(
        lambda part: tf.TensorArray(part.dtype, count, element_shape=part.shape),
        traced.structured_outputs[1],
    )

    def advance(i: tf.Tensor, state: Any, arrays: Any) -> tuple[tf.Tensor, Any, Any]:
        state, output = traced(state, i)
        return i + 1, state, map_structure(lambda array, part: array.write(i, part), arrays, output)

    _, state, arrays = tf.while_loop(
        lambda i, *_: i < count, advance, (0, state, arrays), maximum_iterations=count
    )
    return state, map_structure(lambda array: array.stack(), arrays)


def mean_over(first: int, end: int, body: Callable[[Any], Any]) -> Any:
    """Runs `body(i)` for each i in `range(first, end)` in order, and returns the mean result."""
    if end - first == 1:
        return body(first)
    traced = tf.function(body, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))
    _, sums = tf.while_loop(
        lambda i, sums: i < end,
        lambda i, sums: (i + 1, map_structure(tf.add, sums, traced(i))),
        (first, map_structure(lambda part: tf.zeros(part.shape), traced.structured_outputs)),
        parallel_iterations=1,
    )
    return map_structure(lambda total: total / (end - first), sums)
