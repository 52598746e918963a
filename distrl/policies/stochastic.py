"""The policy of policy-gradient methods."""

import math

import numpy as np
import tensorflow as tf

from distrl.core.policy import PolicyStep
from distrl.core.spaces import Box, Discrete, Spaces
from distrl.networks.mlp import MLP
from distrl.networks.normalizer import ObservationNormalizer
from distrl.ops.distributions import Categorical, Gaussian

_TOTAL_NOISE = 1.1
_WIDEST_RANGE = 1e6  # Wider bounds only stand in for infinity, and say nothing about scale.


class StochasticPolicy:
    """Normalizer, network and action distribution, with no memory."""

    def __init__(
        self,
        spaces: Spaces,
        layers: tuple[int, ...],
        initial_std: float | None,
        rng: np.random.Generator,
    ) -> None:
        self.normalizer = ObservationNormalizer(spaces.observation)
        self._action_shape = spaces.action.shape
        self._head = (
            _CategoricalHead(spaces.action)
            if isinstance(spaces.action, Discrete)
            else _GaussianHead(spaces.action, initial_std)
        )
        sizes = [self.normalizer.width, *layers, self._head.width]
        self._network = MLP("policy", sizes, output_gain=0.01, rng=rng)

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        return [*self._network.variables, *self._head.variables]

    @property
    def variables(self) -> list[tf.Variable]:
        return [*self.trainable_variables, *self.normalizer.variables]

    def distribution(self, features: tf.Tensor) -> Gaussian | Categorical:
        """Over flattened actions, given normalized observations [B, width]."""
        return self._head(self._network(features))

    def flatten_action(self, action: tf.Tensor) -> tf.Tensor:
        """From actions with any leading axes to the form that `distribution` scores."""
        return tf.reshape(action, [-1, *self._head.event_shape])

    def initial_state(self, batch_size: int | tf.Tensor) -> tuple[tf.Tensor, ...]:
        return ()

    def noise(self, seed: tf.Tensor, shape: list[int | tf.Tensor]) -> tf.Tensor:
        return self._head.family.noise(seed, [*shape, self._head.width])

    def step(
        self, observation: tf.Tensor, state: tuple[tf.Tensor, ...], noise: tf.Tensor
    ) -> PolicyStep:
        distribution = self.distribution(self.normalizer(observation))
        action = distribution.sample(noise)
        shaped = tf.reshape(action, [-1, *self._action_shape])
        return PolicyStep(shaped, distribution.log_prob(action), state)


class _GaussianHead:
    """The network's outputs -1 and 1 stand for the bounds. The noise does not depend on state."""

    family = Gaussian

    def __init__(self, space: Box, initial_std: float | None) -> None:
        self.width = math.prod(space.shape)
        self.event_shape = [self.width]
        # The same noise in all, however many actions share it.
        initial_std = initial_std or _TOTAL_NOISE / math.sqrt(self.width)
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        bounded = (low < high) & (high / 2 - low / 2 < _WIDEST_RANGE / 2)
        nearest_zero = np.clip(0, low, high)
        low = np.where(bounded, low, nearest_zero - 1)
        high = np.where(bounded, high, nearest_zero + 1)
        self._centre = ((high + low) / 2).astype(np.float32)
        self._half_range = ((high - low) / 2).astype(np.float32)
        self._log_std = tf.Variable(np.log(self._half_range * initial_std), name="policy/log_std")
        self.variables = [self._log_std]

    def __call__(self, outputs: tf.Tensor) -> Gaussian:
        return Gaussian(outputs * self._half_range + self._centre, self._log_std.read_value())


class _CategoricalHead:
    family = Categorical

    def __init__(self, space: Discrete) -> None:
        self.width = space.size
        self.event_shape: list[int] = []
        self.variables: list[tf.Variable] = []

    def __call__(self, outputs: tf.Tensor) -> Categorical:
        return Categorical(outputs)
