"""Puts rewards in units of their own size, so that no algorithm depends on the user's."""

from collections.abc import Callable

import tensorflow as tf

_MEMORY = 1000  # Batches, for a scale that follows the rewards.


class RewardScale:
    """The root mean square of the rewards that are not zero. It is 1 until there has been one."""

    def __init__(self, *, enabled: bool, follows: bool) -> None:
        """Unless it `follows`, the first batch with any reward sets it for good."""
        self._follows = follows
        # Running sums over batches, of the mean square and of the share that is not zero.
        self.variables = [tf.Variable([0.0, 0.0], name="reward_scale")] if enabled else []

    @property
    def value(self) -> tf.Tensor:
        return self.value_or(1.0)

    def value_or(self, unknown: float) -> tf.Tensor:
        if not self.variables:
            return tf.constant(1.0)
        square, share = tf.unstack(self.variables[0].read_value())
        return tf.where(square > 0, tf.sqrt(tf.math.divide_no_nan(square, share)), unknown)

    def scaled(self, reward: tf.Tensor, pooled: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        """Takes a batch's rewards into the scale, and returns them in its units.

        `pooled` averages over the learners that hold equal parts of the batch.
        """
        if not self.variables:
            return reward
        parts = (tf.square(reward), tf.cast(reward != 0, tf.float32))
        new = pooled(tf.stack([tf.reduce_mean(part) for part in parts]))
        old = self.variables[0].read_value()
        if self._follows:
            self.variables[0].assign(tf.where(new[0] > 0, (1 - 1 / _MEMORY) * old + new, old))
        else:
            self.variables[0].assign(tf.where(old[0] > 0, old, new))
        return reward / self.value
