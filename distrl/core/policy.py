"""The interface of a policy: one piece of TensorFlow that collects, evaluates and exports."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import tensorflow as tf

from distrl.core.environment import Arrays
from distrl.core.tensors import to_array, to_tensor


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
    """Moves the values of variables to and from arrays, by name."""

    def __init__(self, variables: Iterable[tf.Variable]) -> None:
        self._variables = {name_of(variable): variable for variable in variables}
        self._read = tf.function(self._read_all, autograph=False).get_concrete_function()

    def read(self) -> Arrays:
        return dict(zip(self._variables, map(to_array, self._read()), strict=True))

    def assign(self, values: Arrays) -> None:
        for name, variable in self._variables.items():
            variable.assign(to_tensor(values[name]), read_value=False)

    def _read_all(self) -> list[tf.Tensor]:
        return [variable.read_value() for variable in self._variables.values()]


def name_of(variable: tf.Variable) -> str:
    return variable.name.removesuffix(":0")
