"""Divides rewards by their typical size, so that learning does not depend on their units."""

from collections.abc import Callable

import tensorflow as tf

_MEMORY = 1000  # The horizon of the moving average, in batches that hold a nonzero reward.


class RewardScale:
    """Tracks the root mean square of the nonzero rewards. It is 1 until one has been seen."""

    def __init__(self, *, enabled: bool, keeps_updating: bool) -> None:
        """With `keeps_updating`, the scale is a moving average over batches.

        Otherwise the first batch with a nonzero reward fixes the scale for the rest of the run.
        """
        self._keeps_updating = keeps_updating
        # Two running sums over batches: the mean squared reward, and the fraction that is nonzero.
        self.variables = [tf.Variable([0.0, 0.0], name="reward_scale")] if enabled else []

    @property
    def value(self) -> tf.Tensor:
        """The scalar by which rewards are divided."""
        return self.value_or(1.0)

    def value_or(self, unknown: float) -> tf.Tensor:
        """Returns the scale, or `unknown` before any nonzero reward. Returns 1 if disabled."""
        if not self.variables:
            return tf.constant(1.0)
        square, share = tf.unstack(self.variables[0].read_value())
        return tf.where(square > 0, tf.sqrt(tf.math.divide_no_nan(square, share)), unknown)

    def scaled(self, reward: tf.Tensor, pooled: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        """Updates the scale with a batch's `reward` [T, B], and returns `reward` divided by it.

        `pooled` averages a tensor over the learners, which hold equal parts of the batch.
        """
        if not self.variables:
            return reward
        parts = (tf.square(reward), tf.cast(reward != 0, tf.float32))
        new = pooled(tf.stack([tf.reduce_mean(part) for part in parts]))
        old = self.variables[0].read_value()
        if self._keeps_updating:
            self.variables[0].assign(tf.where(new[0] > 0, (1 - 1 / _MEMORY) * old + new, old))
        else:
            self.variables[0].assign(tf.where(old[0] > 0, old, new))
        return reward / self.value
