"""Conversions between arrays and eager tensors, for code that runs in every iteration.

On Python 3.11, TensorFlow 2.15 never frees a tensor's attribute table. At a few hundred tensors an
iteration, that would be a gigabyte in a long run. Deleting the table, which is empty, frees it.
"""

from typing import Any

import tensorflow as tf


def to_tensor(array: Any) -> tf.Tensor:
    tensor = tf.constant(array)
    del tensor.__dict__
    return tensor


def to_array(tensor: tf.Tensor) -> Any:
    del tensor.__dict__
    return tensor.numpy()
