"""Brings observations to zero mean and unit variance."""

import math

import numpy as np
import tensorflow as tf

from distrl.core.spaces import Box
from distrl.core.tensors import to_tensor
from distrl.ops.moments import Moments

_LIMIT = 10.0  # In standard deviations.
_MIN_VARIANCE = 1e-8


class ObservationNormalizer:
    """Changes nothing, apart from the clipping, until it is given statistics."""

    def __init__(self, space: Box) -> None:
        self.width = math.prod(space.shape)
        self._mean = tf.Variable(np.zeros(self.width, np.float32), name="normalizer/mean")
        self._scale = tf.Variable(np.ones(self.width, np.float32), name="normalizer/scale")

    @property
    def variables(self) -> list[tf.Variable]:
        return [self._mean, self._scale]

    def __call__(self, observation: tf.Tensor) -> tf.Tensor:
        """From raw observations, with any leading axes, to features [N, width]."""
        flat = tf.reshape(tf.cast(observation, tf.float32), [-1, self.width])
        return tf.clip_by_value((flat - self._mean) * self._scale, -_LIMIT, _LIMIT)

    def assign(self, moments: Moments) -> None:
        scale = 1 / np.sqrt(moments.variance + _MIN_VARIANCE)
        for variable, value in [(self._mean, moments.mean), (self._scale, scale)]:
            variable.assign(to_tensor(np.ravel(value).astype(np.float32)), read_value=False)
