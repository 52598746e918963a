"""Heads, which turn a network's outputs into a distribution over flat actions.

A head is called with `outputs` [B, head.width] and the action mask.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from distrl.core.spaces import ActionSpace, Box
from distrl.ops.distributions import Categorical, Distribution, Gaussian, Joint

_TOTAL_NOISE = 1.1
_LOG_STD_LIMIT = 20.0

type Shape = list[int | tf.Tensor]
type Legal = tuple[tf.Tensor, ...]  # The action mask [B, options], or an empty tuple.


class GaussianHead:
    """A Gaussian over continuous actions, whose learned std does not depend on the observation.

    Network outputs of -1 and 1 put the mean at the action bounds. `initial_std` is in those units.
    """

    def __init__(self, bounds: Box, initial_std: float | None) -> None:
        self.width = bounds.size
        # By default the total variance is the same for any number of action dimensions.
        initial_std = initial_std or _TOTAL_NOISE / math.sqrt(self.width)
        self._centre, self._half_range = bounds.scale
        self._log_std = tf.Variable(np.log(self._half_range * initial_std), name="policy/log_std")
        self.variables = [self._log_std]

    def noise(self, seed: tf.Tensor, shape: Shape) -> Any:
        """Returns standard normal noise [*shape, A]."""
        return Gaussian.noise(seed, [*shape, self.width])

    def __call__(self, outputs: tf.Tensor, legal: Legal) -> Gaussian:
        log_std = tf.clip_by_value(self._log_std.read_value(), -_LOG_STD_LIMIT, _LOG_STD_LIMIT)
        return Gaussian(outputs * self._half_range + self._centre, log_std)


class CategoricalHead:
    """A categorical distribution for each discrete choice, with one logit for each option."""

    def __init__(self, options: np.ndarray) -> None:
        self.width = int(options.sum())
        self.variables: list[tf.Variable] = []
        # Choices are padded to the longest, with options that are never legal.
        self._real = np.arange(options.max()) < options[:, None]
        self._sources = (np.cumsum(self._real).reshape(self._real.shape) - 1).astype(np.int32)

    def noise(self, seed: tf.Tensor, shape: Shape) -> Any:
        """Returns Gumbel noise [*shape, C, K], for C choices of up to K options."""
        return Categorical.noise(seed, [*shape, *self._real.shape])

    def __call__(self, outputs: tf.Tensor, legal: Legal) -> Categorical:
        allowed = None if self._real.all() else tf.constant(self._real)
        if legal:
            allowed = self._padded(legal[0]) & self._real
        return Categorical.of(self._padded(outputs), allowed)

    def _padded(self, flat: tf.Tensor) -> tf.Tensor:
        if self._real.all():
            return tf.reshape(flat, [-1, *self._real.shape])
        return tf.gather(flat, self._sources, axis=1)


class JointHead:
    """A head for mixed actions, whose outputs are the Gaussian's means and then the logits."""

    def __init__(self, numbers: GaussianHead, choices: CategoricalHead) -> None:
        self._numbers, self._choices = numbers, choices
        self.width, self.variables = numbers.width + choices.width, numbers.variables

    def noise(self, seed: tf.Tensor, shape: Shape) -> Any:
        """Returns a pair: the Gaussian head's noise and the categorical head's noise."""
        return self._numbers.noise(seed, shape), self._choices.noise(seed // 2 + 1, shape)

    def __call__(self, outputs: tf.Tensor, legal: Legal) -> Distribution:
        numbers, choices = tf.split(outputs, [self._numbers.width, self._choices.width], axis=1)
        return Joint(self._numbers(numbers, legal), self._choices(choices, legal))


def head_for(
    space: ActionSpace, initial_std: float | None
) -> GaussianHead | CategoricalHead | JointHead:
    """Returns the head for a continuous, discrete or mixed action `space`."""
    if not space.bounds.size:
        return CategoricalHead(space.options)
    numbers = GaussianHead(space.bounds, initial_std)
    return JointHead(numbers, CategoricalHead(space.options)) if len(space.options) else numbers
