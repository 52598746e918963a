"""Action distributions. Sampling takes its noise as an argument, and zero noise gives the mode."""

import math
from typing import NamedTuple, Self

import tensorflow as tf

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_LOGIT_LIMIT = 1e30  # Differences of such logits, and sums of those, are still finite.
_LEAST_LOG_PROB = -1e4


class Gaussian(NamedTuple):
    """A diagonal Gaussian over A continuous action numbers, for a batch of B."""

    mean: tf.Tensor  # [B, A]
    log_std: tf.Tensor  # [A] or [B, A]

    @staticmethod
    def noise(seed: tf.Tensor, shape: list[int | tf.Tensor]) -> tf.Tensor:
        """Returns standard normal noise of `shape`, determined by `seed` [2]."""
        return tf.random.stateless_normal(shape, seed)

    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        """Returns the actions mean + std * noise [B, A], for standard normal `noise` [B, A]."""
        return self.mean + tf.exp(self.log_std) * noise

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        """Returns the log-density [B] of `action` [B, A]."""
        return self.log_prob_of_noise((action - self.mean) * tf.exp(-self.log_std))

    def log_prob_of_noise(self, noise: tf.Tensor) -> tf.Tensor:
        """Returns the log-density [B] of the action that `sample` makes from `noise` [B, A]."""
        log_normalizer = tf.reduce_sum(self.log_std + _HALF_LOG_TWO_PI, axis=-1)
        return -0.5 * tf.reduce_sum(tf.square(noise), axis=-1) - log_normalizer

    def entropy(self) -> tf.Tensor:
        """Returns the entropy in nats: [B], or a scalar if `log_std` is [A]."""
        return tf.reduce_sum(self.log_std + _HALF_LOG_TWO_PI + 0.5, axis=-1)


class Categorical(NamedTuple):
    """C independent discrete choices, of up to K options each. Actions are float32 [B, C]."""

    log_probs: tf.Tensor  # [B, C, K]

    @classmethod
    def of(cls, logits: tf.Tensor, legal: tf.Tensor | None = None) -> Self:
        """Returns the softmax of `logits` [B, C, K], clipped so that extreme logits stay finite.

        `legal` is a boolean mask, [B, C, K] or [C, K]. An option where it is False is never drawn.
        """
        logits = tf.clip_by_value(logits, -_LOGIT_LIMIT, _LOGIT_LIMIT)
        if legal is not None:
            logits = tf.where(legal, logits, -2 * _LOGIT_LIMIT)
        return cls(tf.maximum(tf.nn.log_softmax(logits), _LEAST_LOG_PROB))

    @staticmethod
    def noise(seed: tf.Tensor, shape: list[int | tf.Tensor]) -> tf.Tensor:
        """Returns Gumbel noise of `shape`, determined by `seed` [2].

        The argmax of logits plus this noise is a sample from the softmax of the logits.
        """
        uniform = tf.random.stateless_uniform(shape, seed, minval=1e-20)
        return -tf.math.log(-tf.math.log(uniform))

    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        """Returns the index of the option drawn for each choice [B, C], for `noise` [B, C, K]."""
        return tf.cast(tf.argmax(self.log_probs + noise, -1, tf.int32), tf.float32)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        """Returns the log-probability [B] of `action` [B, C], summed over the choices."""
        chosen = tf.one_hot(tf.cast(action, tf.int32), self.log_probs.shape[-1])
        return tf.reduce_sum(chosen * self.log_probs, axis=[-2, -1])

    def entropy(self) -> tf.Tensor:
        """Returns the entropy [B] in nats, summed over the choices."""
        return -tf.reduce_sum(tf.exp(self.log_probs) * self.log_probs, axis=[-2, -1])


class Joint(NamedTuple):
    """Independent continuous and discrete actions. An action is A numbers, then C choices."""

    numbers: Gaussian
    choices: Categorical

    def sample(self, noise: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        """Returns actions [B, A + C], for Gaussian noise [B, A] and Gumbel noise [B, C, K]."""
        return tf.concat([self.numbers.sample(noise[0]), self.choices.sample(noise[1])], axis=-1)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        """Returns the log-probability [B] of `action` [B, A + C]."""
        numbers, choices = tf.split(action, [self.numbers.mean.shape[-1], -1], axis=-1)
        return self.numbers.log_prob(numbers) + self.choices.log_prob(choices)

    def entropy(self) -> tf.Tensor:
        """Returns the sum of both parts' entropies [B], in nats."""
        return self.numbers.entropy() + self.choices.entropy()


type Distribution = Gaussian | Categorical | Joint
