"""Random numbers that are quick to draw inside a compiled update."""

import math

import tensorflow as tf

from distrl.ops.loops import unfused

_EDGE = 1 - 2**-24  # The largest float32 below 1, whose inverse error function is still finite.


@tf.function(jit_compile=True, autograph=False)  # Only XLA has the ThreeFry generator.
def standard_normal(shape: tuple[int, ...], seed: tf.Tensor) -> tf.Tensor:
    """Returns standard normal noise of `shape`, determined by `seed` [2].

    On a CPU, XLA compiles `tf.random.stateless_normal` to code that draws one number at a time,
    which would take a sixth of the time of a small SAC update. This version is vectorized.
    """
    uniform = tf.random.stateless_uniform([math.prod(shape)], seed, -_EDGE, _EDGE, alg="threefry")
    normal = math.sqrt(2) * tf.math.erfinv(unfused(uniform))
    return tf.reshape(unfused(normal), shape)  # XLA vectorizes only along the last axis.
