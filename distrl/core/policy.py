"""The interface of a policy: one piece of TensorFlow that collects, evaluates and exports."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import tensorflow as tf

from distrl.core.environment import Arrays


class PolicyStep(NamedTuple):
    action: tf.Tensor  # [B, ...], unclipped.
    log_prob: tf.Tensor  # [B]
    state: tuple[tf.Tensor, ...]


class Policy(Protocol):
    """Acting is a pure function of observation, state and noise. Zero noise acts greedily."""

    @property
    def variables(self) -> list[tf.Variable]:
        """All that acting needs, the observation normalizer included."""

    def initial_state(self, batch_size: int | tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Memory at the start of an episode, each part [B, ...]."""

    def noise(self, seed: tf.Tensor, shape: list[int | tf.Tensor]) -> tf.Tensor:
        """Exploration noise [*shape, ...], a function of `seed` [2] alone."""

    def step(
        self, observation: tf.Tensor, state: tuple[tf.Tensor, ...], noise: tf.Tensor
    ) -> PolicyStep:
        """Acts on raw observations [B, ...]."""


class NamedVariables:
    """Moves the values of variables to and from arrays, by name and in one call."""

    def __init__(self, variables: Iterable[tf.Variable]) -> None:
        self._variables = {name_of(variable): variable for variable in variables}
        specs = [tf.TensorSpec(v.shape, v.dtype) for v in self._variables.values()]
        self._read = tf.function(self._read_all, autograph=False).get_concrete_function()
        self._assign = tf.function(self._assign_all, autograph=False).get_concrete_function(*specs)

    @property
    def names(self) -> list[str]:
        return list(self._variables)

    def read(self) -> Arrays:
        return {name: value.numpy() for name, value in zip(self.names, self._read(), strict=True)}

    def assign(self, values: Arrays) -> None:
        self._assign(*[tf.constant(values[name]) for name in self._variables])

    def _read_all(self) -> list[tf.Tensor]:
        return [variable.read_value() for variable in self._variables.values()]

    def _assign_all(self, *values: tf.Tensor) -> None:
        for variable, value in zip(self._variables.values(), values, strict=True):
            variable.assign(value, read_value=False)


def name_of(variable: tf.Variable) -> str:
    return variable.name.removesuffix(":0")
