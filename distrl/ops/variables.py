"""Marks which variables are trained, and assigns to variables quickly inside a compiled loop."""

import tensorflow as tf


def update(variable: tf.Variable, value: tf.Tensor) -> None:
    """Assigns `value`, which has the variable's shape and was computed elementwise from it.

    XLA would make a plain assignment in place. Its CPU backend then cannot prove that the input and
    output arrays are identical, allows for a partial overlap, and processes one element at a time.
    Adding a zero that depends on the first element makes XLA work from a copy, sixteen at a time.
    """
    variable.assign(value + 0 * tf.reshape(variable, [-1])[0])


def freeze(variable: tf.Variable) -> None:
    """Marks `variable` as not trained.

    Keras freezes layers, not variables, and a variable's own `trainable` cannot be changed.
    """
    variable.frozen = True


def is_trained(variable: tf.Variable) -> bool:
    """Returns True if `variable` is trainable and has not been marked by `freeze`."""
    return variable.trainable and not getattr(variable, "frozen", False)
