"""The interface of a policy: one piece of TensorFlow that collects, evaluates and exports."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from distrl.core.environment import Arrays

type State = tuple[tf.Tensor, ...]  # A policy's memory, each part [B, ...]. Zero at first.


class Exploration(NamedTuple):
    """How much to explore. Each policy heeds what it can."""

    random: Any = 0.0  # The chance of an action drawn uniformly.
    noise: Any = 1.0  # A factor on its own noise.


class PolicyStep(NamedTuple):
    action: tf.Tensor  # [B, A], flat and unclipped.
    log_prob: tf.Tensor  # [B]
    state: State


class Policy(Protocol):
    """Acting is a pure function of observation, state and noise. Zero noise acts greedily."""

    @property
    def variables(self) -> list[tf.Variable]:
        """All that acting needs, the observation normalizer included."""

    @property
    def state_spec(self) -> tuple[tf.TensorSpec, ...]:
        """Of one environment's state."""

    @property
    def normalized(self) -> tuple[int, ...]:
        """Which of `Spaces.inputs` it needs statistics of."""

    def noise(self, seed: tf.Tensor, shape: list[int | tf.Tensor], exploration: Exploration) -> Any:
        """Exploration noise, any structure of tensors [*shape, ...], decided by `seed` [2]."""

    def step(self, observation: tuple[tf.Tensor, ...], state: State, noise: Any) -> PolicyStep:
        """Acts on the raw values of `Spaces.inputs`, each [B, ...]."""


def cleared(state: State, ended: tf.Tensor) -> State:
    """The state for the next step, given where an episode has just `ended` [B]."""
    return tuple(
        tf.where(tf.reshape(ended, [-1] + [1] * (part.shape.rank - 1)), tf.zeros_like(part), part)
        for part in state
    )


class NamedVariables:
    """Moves the values of variables to and from arrays, by name."""

    def __init__(self, variables: Iterable[tf.Variable]) -> None:
        self._variables = {name_of(variable): variable for variable in variables}
        self._read = tf.function(self._read_all, autograph=False).get_concrete_function()

    def read(self) -> Arrays:
        return {
            name: value.numpy() for name, value in zip(self._variables, self._read(), strict=True)
        }

    def assign(self, values: Arrays) -> None:
        for name, variable in self._variables.items():
            variable.assign(values[name], read_value=False)

    def _read_all(self) -> list[tf.Tensor]:
        return [variable.read_value() for variable in self._variables.values()]


def name_of(variable: tf.Variable) -> str:
    return variable.name.removesuffix(":0")
