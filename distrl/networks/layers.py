"""Dense and convolutional layers, and the initialization of their weights."""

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
# This hook gets each kernel's size in bytes before the kernel is drawn, and may raise to refuse it.
BEFORE_KERNEL: contextvars.ContextVar[Callable[[int], None]] = contextvars.ContextVar(
    "before_kernel", default=lambda _: None
)


@dataclasses.dataclass(frozen=True)
class Initializer:
    """Draws all initial weights from one generator, so the order of creating layers matters."""

    rng: np.random.Generator
    kind: str = "orthogonal"

    @classmethod
    def of(cls, config: Config) -> Self:
        """Returns the initializer for the run's seed and its `--initializer` setting."""
        return cls(generator(config.seed, Purpose.WEIGHTS), config.model.initializer)

    @property
    def dense_gain(self) -> float:
        """The gain of hidden dense layers.

        With `small_orthogonal` a network starts out almost linear, and generalizes from less data.
        """
        return _SMALL_GAIN if self.kind == "small_orthogonal" else HIDDEN_GAIN

    def kernel(self, name: str, shape: tuple[int, ...], gain: float = HIDDEN_GAIN) -> tf.Variable:
        """Returns a new kernel variable of `shape` [..., outputs], scaled by `gain`.

        Kaiming and LeCun initialization set their own scale, so they apply only a gain below 1.
        """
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
    """A linear layer with a bias and no activation."""

    def __init__(
        self, name: str, inputs: int, outputs: int, init: Initializer, gain: float = HIDDEN_GAIN
    ) -> None:
        self.kernel = init.kernel(f"{name}/kernel", (inputs, outputs), gain)
        self.bias = tf.Variable(np.zeros(outputs, np.float32), name=f"{name}/bias")
        self.variables = [self.kernel, self.bias]

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """Maps `features` [N, inputs] to [N, outputs]."""
        return features @ self.kernel + self.bias


class MLP:
    """A stack of dense layers. The last has no activation if an `output_gain` is given."""

    def __init__(
        self,
        name: str,
        sizes: Sequence[int],
        activation: str,
        init: Initializer,
        output_gain: float | None = None,
    ) -> None:
        """`sizes` lists the width of the input, and then the width of each layer's output."""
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
        """Maps `features` [N, sizes[0]] to [N, sizes[-1]]."""
        for number, layer in enumerate(self.layers):
            features = layer(features)
            features = self._activation(features) if number < self._hidden else features
        return features


class CNN:
    """DQN's Atari network (Mnih et al., 2015), or a shallower one for sides under 36 pixels."""

    # Each gives the (filters, kernel size, stride) of its layers, the padding and the output width.
    _LARGE = ((32, 8, 4), (64, 4, 2), (64, 3, 1)), "VALID", 512
    _SMALL = ((16, 3, 1), (32, 3, 2)), "SAME", 128

    def __init__(self, name: str, shape: tuple[int, ...], init: Initializer) -> None:
        """`shape` is one image's height, width and channels."""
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
        """Maps `image` [N, height, width, channels] to features [N, self.width]."""
        for kernel, bias, stride in self._layers:
            convolved = tf.nn.conv2d(image, kernel, stride, self._padding)
            image = tf.nn.relu(tf.nn.bias_add(convolved, bias))
        return tf.nn.relu(self._dense(tf.reshape(image, [-1, self._dense.kernel.shape[0]])))
