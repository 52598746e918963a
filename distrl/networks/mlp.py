"""A fully connected network."""

import itertools
import math

import numpy as np
import tensorflow as tf


class MLP:
    """Tanh hidden layers and a linear output, with orthogonal initial weights."""

    def __init__(
        self, name: str, sizes: list[int], output_gain: float, rng: np.random.Generator
    ) -> None:
        """`sizes` runs from the input's width to the output's."""
        shapes = list(itertools.pairwise(sizes))
        gains = [math.sqrt(2)] * (len(shapes) - 1) + [output_gain]
        self.kernels = [
            tf.Variable(gain * _orthogonal(shape, rng), name=f"{name}/{layer}/kernel")
            for layer, (shape, gain) in enumerate(zip(shapes, gains, strict=True))
        ]
        self.biases = [
            tf.Variable(np.zeros(width, np.float32), name=f"{name}/{layer}/bias")
            for layer, width in enumerate(sizes[1:])
        ]

    @property
    def variables(self) -> list[tf.Variable]:
        return [*self.kernels, *self.biases]

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """From [B, inputs] to [B, outputs]."""
        for kernel, bias in zip(self.kernels[:-1], self.biases[:-1], strict=True):
            features = tf.tanh(features @ kernel + bias)
        return features @ self.kernels[-1] + self.biases[-1]


def _orthogonal(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))
    q *= np.sign(np.diag(r))
    return (q if q.shape == shape else q.T).astype(np.float32)
