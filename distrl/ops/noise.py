"""Random numbers that are quick to draw inside a compiled update."""

import math

import tensorflow as tf

from distrl.ops.loops import unfused

_EDGE = 1 - 2**-24  # The largest float32 below 1, whose inverse error function is still finite.


@tf.function(jit_compile=True, autograph=False)  # Only XLA has the ThreeFry generator.
def standard_normal(shape: tuple[int, ...], seed: tf.Tensor) -> tf.Tensor:
    """Decided by `seed` [2].

    XLA compiles `tf.random.stateless_normal` for a CPU to code that takes one number at a time,
    which would be a sixth of a small SAC update. This way is vectorized.
    """
    uniform = tf.random.stateless_uniform([math.prod(shape)], seed, -_EDGE, _EDGE, alg="threefry")
    normal = math.sqrt(2) * tf.math.erfinv(unfused(uniform))
    return tf.reshape(unfused(normal), shape)  # XLA vectorizes only along the last axis.
