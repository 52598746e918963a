"""Which variables are trained, and updates of them that stay fast inside a compiled loop."""

import tensorflow as tf


def update(variable: tf.Variable, value: tf.Tensor) -> None:
    """Assigns a `value` that was computed, element by element, from the variable's own.

    XLA would do that in place. Its CPU backend then cannot prove that the arrays it reads and
    writes are the same, fears that they overlap, and takes one element at a time. Adding a zero
    that depends on the first element makes it work from a copy, sixteen at a time.
    """
    variable.assign(value + 0 * tf.reshape(variable, [-1])[0])


def freeze(variable: tf.Variable) -> None:
    """Keras freezes layers, not variables, whose own `trainable` cannot be changed."""
    variable.frozen = True


def is_trained(variable: tf.Variable) -> bool:
    return variable.trainable and not getattr(variable, "frozen", False)
