"""A state-value network that learns equally well at any scale of reward."""

from collections.abc import Callable

import tensorflow as tf

from distrl.networks.layers import MLP

_MIN_STD = 1e-4


class ValueNetwork:
    """Predicts returns normalized by their running mean and standard deviation.

    This is PopArt (van Hasselt et al., 2016).
    """

    def __init__(self, network: MLP) -> None:
        self.network = network
        self.memory = 20  # The running statistics average over about this many batches.
        self._mean = tf.Variable(0.0, name="value/target_mean")
        self._std = tf.Variable(1.0, name="value/target_std")
        self._rate = tf.Variable(1.0, name="value/target_rate")

    @property
    def variables(self) -> list[tf.Variable]:
        """The network's weights, followed by the running statistics."""
        return [*self.network.variables, self._mean, self._std, self._rate]

    @property
    def spread(self) -> tf.Tensor:
        """The running standard deviation of returns."""
        return self._std.read_value()

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """Returns values [B] in units of reward, for `features` [B, width]."""
        return self.normalized(features) * self._std + self._mean

    def normalized(self, features: tf.Tensor) -> tf.Tensor:
        """Returns values [B] in normalized units, for `features` [B, width]."""
        return tf.squeeze(self.network(features), axis=-1)

    def normalize(self, returns: tf.Tensor) -> tf.Tensor:
        """Converts `returns` of any shape from units of reward to normalized units."""
        return (returns - self._mean) / self._std

    def rescale(self, returns: tf.Tensor, pooled: Callable[..., tf.Tensor] = tf.identity) -> None:
        """Updates the running statistics with `returns`, which may have any shape.

        The last layer is adjusted so that no prediction changes in units of reward. `pooled`
        averages a tensor over the learners, which hold equal parts of the returns.
        """
        old_mean, old_std, rate = (v.read_value() for v in (self._mean, self._std, self._rate))
        centre = pooled(tf.reduce_mean(returns))
        shift = centre - old_mean
        variance = (1 - rate) * (tf.square(old_std) + rate * tf.square(shift))
        variance += rate * pooled(tf.reduce_mean(tf.square(returns - centre)))
        mean, std = old_mean + rate * shift, tf.maximum(tf.sqrt(variance), _MIN_STD)

        kernel, bias = self.network.layers[-1].variables
        kernel.assign(kernel * (old_std / std))
        bias.assign((bias * old_std + old_mean - mean) / std)
        self._mean.assign(mean)
        self._std.assign(std)
        self._rate.assign(tf.maximum(rate / (1 + rate), 1 / self.memory))  # 1, 1/2, 1/3, ...
