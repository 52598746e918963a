"""Action distributions. Sampling takes its noise as an argument, and zero noise gives the mode."""

import math
from typing import NamedTuple

import tensorflow as tf

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Gaussian(NamedTuple):
    """Independent normal distributions over A numbers."""

    mean: tf.Tensor  # [B, A]
    log_std: tf.Tensor  # [A]

    @staticmethod
    def noise(seed: tf.Tensor, shape: list[int | tf.Tensor]) -> tf.Tensor:
        return tf.random.stateless_normal(shape, seed)

    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        return self.mean + tf.exp(self.log_std) * noise

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        standardized = (action - self.mean) * tf.exp(-self.log_std)
        log_normalizer = tf.reduce_sum(self.log_std + _HALF_LOG_TWO_PI)
        return -0.5 * tf.reduce_sum(tf.square(standardized), axis=-1) - log_normalizer

    def entropy(self) -> tf.Tensor:
        """A scalar: it is the same for the whole batch."""
        return tf.reduce_sum(self.log_std + _HALF_LOG_TWO_PI + 0.5)


class Categorical(NamedTuple):
    """One of A choices."""

    logits: tf.Tensor  # [B, A]

    @staticmethod
    def noise(seed: tf.Tensor, shape: list[int | tf.Tensor]) -> tf.Tensor:
        """Gumbel noise: the largest of the noisy logits is a draw from their softmax."""
        uniform = tf.random.stateless_uniform(shape, seed, minval=1e-20)
        return -tf.math.log(-tf.math.log(uniform))

    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        return tf.argmax(self.logits + noise, axis=-1, output_type=tf.int32)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        chosen = tf.one_hot(action, self.logits.shape[-1])
        return tf.reduce_sum(chosen * tf.nn.log_softmax(self.logits), axis=-1)

    def entropy(self) -> tf.Tensor:
        log_probs = tf.nn.log_softmax(self.logits)
        return -tf.reduce_sum(tf.exp(log_probs) * log_probs, axis=-1)
