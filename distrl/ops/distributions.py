"""Action distributions. Sampling takes its noise as an argument, and zero noise gives the mode."""

import math
from typing import NamedTuple, Self

import tensorflow as tf

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_LOGIT_LIMIT = 1e30  # Differences of such logits, and sums of those, are still finite.
_LEAST_LOG_PROB = -1e4


class Gaussian(NamedTuple):
    """Independent normal distributions over A numbers."""

    mean: tf.Tensor  # [B, A]
    log_std: tf.Tensor  # [A] or [B, A]

    @staticmethod
    def noise(seed: tf.Tensor, shape: list[int | tf.Tensor]) -> tf.Tensor:
        return tf.random.stateless_normal(shape, seed)

    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        return self.mean + tf.exp(self.log_std) * noise

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        return self.log_prob_of_noise((action - self.mean) * tf.exp(-self.log_std))

    def log_prob_of_noise(self, noise: tf.Tensor) -> tf.Tensor:
        """Of the action that `sample` makes from it."""
        log_normalizer = tf.reduce_sum(self.log_std + _HALF_LOG_TWO_PI, axis=-1)
        return -0.5 * tf.reduce_sum(tf.square(noise), axis=-1) - log_normalizer

    def entropy(self) -> tf.Tensor:
        """A scalar, if the spread is the same for the whole batch."""
        return tf.reduce_sum(self.log_std + _HALF_LOG_TWO_PI + 0.5, axis=-1)


class Categorical(NamedTuple):
    """C independent choices, of up to K options each. Actions are [B, C], as float32."""

    log_probs: tf.Tensor  # [B, C, K]

    @classmethod
    def of(cls, logits: tf.Tensor, legal: tf.Tensor | None = None) -> Self:
        """Every result is finite, whatever the logits. An option not `legal` is never drawn."""
        logits = tf.clip_by_value(logits, -_LOGIT_LIMIT, _LOGIT_LIMIT)
        if legal is not None:
            logits = tf.where(legal, logits, -2 * _LOGIT_LIMIT)
        return cls(tf.maximum(tf.nn.log_softmax(logits), _LEAST_LOG_PROB))

    @staticmethod
    def noise(seed: tf.Tensor, shape: list[int | tf.Tensor]) -> tf.Tensor:
        """Gumbel noise: the largest of the noisy logits is a draw from their softmax."""
        uniform = tf.random.stateless_uniform(shape, seed, minval=1e-20)
        return -tf.math.log(-tf.math.log(uniform))

    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.argmax(self.log_probs + noise, -1, tf.int32), tf.float32)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        chosen = tf.one_hot(tf.cast(action, tf.int32), self.log_probs.shape[-1])
        return tf.reduce_sum(chosen * self.log_probs, axis=[-2, -1])

    def entropy(self) -> tf.Tensor:
        return -tf.reduce_sum(tf.exp(self.log_probs) * self.log_probs, axis=[-2, -1])


class Joint(NamedTuple):
    """Numbers and choices side by side, independent of each other."""

    numbers: Gaussian
    choices: Categorical

    def sample(self, noise: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        return tf.concat([self.numbers.sample(noise[0]), self.choices.sample(noise[1])], axis=-1)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        numbers, choices = tf.split(action, [self.numbers.mean.shape[-1], -1], axis=-1)
        return self.numbers.log_prob(numbers) + self.choices.log_prob(choices)

    def entropy(self) -> tf.Tensor:
        return self.numbers.entropy() + self.choices.entropy()


type Distribution = Gaussian | Categorical | Joint
