"""Dense and convolutional layers, and their first weights."""

import contextvars
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from distrl.config.config import Config
from distrl.core.randomness import Purpose, generator

HIDDEN_GAIN = math.sqrt(2)
_SMALL_GAIN = 0.6
# Is told the bytes of each kernel before it is drawn, and may refuse it by raising.
BEFORE_KERNEL: contextvars.ContextVar[Callable[[int], None]] = contextvars.ContextVar(
    "before_kernel", default=lambda _: None
)


@dataclasses.dataclass(frozen=True)
class Initializer:
    """Draws every weight from one generator, so the order in which layers are made matters."""

    rng: np.random.Generator
    kind: str = "orthogonal"

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(generator(config.seed, Purpose.WEIGHTS), config.model.initializer)

    @property
    def dense_gain(self) -> float:
        """Small weights start a network off all but linear, which generalizes from less data."""
        return _SMALL_GAIN if self.kind == "small_orthogonal" else HIDDEN_GAIN

    def kernel(self, name: str, shape: tuple[int, ...], gain: float = HIDDEN_GAIN) -> tf.Variable:
        """Kaiming's and LeCun's rules set their own scale, and heed only a gain below 1."""
        BEFORE_KERNEL.get()(4 * math.prod(shape))
        fan_in = math.prod(shape[:-1])
        if self.kind == "kaiming_uniform":
            weights = self.rng.uniform(-1, 1, shape) * math.sqrt(6 / fan_in) * min(gain, 1)
        elif self.kind == "lecun_normal":
            weights = self.rng.standard_normal(shape) / math.sqrt(fan_in) * min(gain, 1)
        else:
            weights = gain * self._orthogonal(fan_in, shape[-1]).reshape(shape)
        return tf.Variable(weights.astype(np.float32), name=name)

    def _orthogonal(self, *shape: int) -> np.ndarray:
        q, r = np.linalg.qr(self.rng.standard_normal((max(shape), min(shape))))
        q *= np.sign(np.diag(r))
        return (q if q.shape == shape else q.T).astype(np.float32)


class Dense:
    def __init__(
        self, name: str, inputs: int, outputs: int, init: Initializer, gain: float = HIDDEN_GAIN
    ) -> None:
        self.kernel = init.kernel(f"{name}/kernel", (inputs, outputs), gain)
        self.bias = tf.Variable(np.zeros(outputs, np.float32), name=f"{name}/bias")
        self.variables = [self.kernel, self.bias]

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """From [N, inputs] to [N, outputs]."""
        return features @ self.kernel + self.bias


class MLP:
    """Dense layers. With an `output_gain` the last is linear; otherwise all are hidden layers."""

    def __init__(
        self,
        name: str,
        sizes: Sequence[int],
        activation: str,
        init: Initializer,
        output_gain: float | None = None,
    ) -> None:
        """`sizes` runs from the input's width to the output's."""
        self.width = sizes[-1]
        self._activation = getattr(tf.nn, activation)
        self._hidden = len(sizes) - 1 - (output_gain is not None)
        gains = [init.dense_gain] * self._hidden + [output_gain or 1.0]
        self.layers = [
            Dense(f"{name}/{number}", inputs, outputs, init, gains[number])
            for number, (inputs, outputs) in enumerate(itertools.pairwise(sizes))
        ]
        self.variables = [variable for layer in self.layers for variable in layer.variables]

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        for number, layer in enumerate(self.layers):
            features = layer(features)
            features = self._activation(features) if number < self._hidden else features
        return features


class CNN:
    """The Atari network (Mnih et al., 2015), or a shallower one for images too small for it."""

    # Filters, size and stride of each layer; padding; features.
    _LARGE = ((32, 8, 4), (64, 4, 2), (64, 3, 1)), "VALID", 512
    _SMALL = ((16, 3, 1), (32, 3, 2)), "SAME", 128

    def __init__(self, name: str, shape: tuple[int, ...], init: Initializer) -> None:
        """`shape` is height, width and channels."""
        *sides, channels = shape
        layers, self._padding, self.width = self._LARGE if min(sides) >= 36 else self._SMALL
        self._layers = []
        for number, (filters, size, stride) in enumerate(layers):
            kernel = init.kernel(f"{name}/{number}/kernel", (size, size, channels, filters))
            bias = tf.Variable(np.zeros(filters, np.float32), name=f"{name}/{number}/bias")
            self._layers.append((kernel, bias, stride))
            lost = size if self._padding == "VALID" else 1
            sides, channels = [(side - lost) // stride + 1 for side in sides], filters
        self._dense = Dense(f"{name}/dense", math.prod(sides) * channels, self.width, init)
        self.variables = [v for *pair, _ in self._layers for v in pair] + self._dense.variables

    def __call__(self, image: tf.Tensor) -> tf.Tensor:
        """From [N, height, width, channels] to [N, features]."""
        for kernel, bias, stride in self._layers:
            convolved = tf.nn.conv2d(image, kernel, stride, self._padding)
            image = tf.nn.relu(tf.nn.bias_add(convolved, bias))
        return tf.nn.relu(self._dense(tf.reshape(image, [-1, self._dense.kernel.shape[0]])))
