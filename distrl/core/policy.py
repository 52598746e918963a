"""The interface of a policy. The same TensorFlow code collects, evaluates and is exported."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from distrl.core.environment import Arrays

# A policy's memory, each part [B, ...]. It is zero at an episode's start.
type State = tuple[tf.Tensor, ...]


class Exploration(NamedTuple):
    """How much to explore. A policy ignores the fields that do not apply to it."""

    random: Any = 0.0  # The probability of a uniformly random action (epsilon).
    noise: Any = 1.0  # A factor that scales the policy's own action noise.


class PolicyStep(NamedTuple):
    """A policy's output for one step of B environments, with its state for the next step."""

    action: tf.Tensor  # [B, A], flat and unclipped.
    log_prob: tf.Tensor  # [B]
    state: State


class Policy(Protocol):
    """Acting is a pure function of observation, state and noise. Zero noise acts greedily."""

    @property
    def variables(self) -> list[tf.Variable]:
        """All the variables that acting needs, including the observation normalizer's."""

    @property
    def state_spec(self) -> tuple[tf.TensorSpec, ...]:
        """The shape and dtype of each part of one environment's state, without a batch axis."""

    @property
    def normalized(self) -> tuple[int, ...]:
        """The indices of the `Spaces.inputs` that are normalized with running statistics."""

    def noise(self, seed: tf.Tensor, shape: list[int | tf.Tensor], exploration: Exploration) -> Any:
        """Returns exploration noise for `step`, as any structure of tensors [*shape, ...].

        `seed` [2] is a stateless random seed, and `shape` gives the leading axes, such as [T, B].
        """

    def step(self, observation: tuple[tf.Tensor, ...], state: State, noise: Any) -> PolicyStep:
        """Chooses an action for each of B environments, using one step's `noise`.

        `observation` has a tensor [B, ...] for each of `Spaces.inputs`, not yet normalized.
        """


def cleared(state: State, ended: tf.Tensor) -> State:
    """Returns `state` with zeros for the environments where the boolean `ended` [B] is true."""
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
        """Returns the current value of each variable, by name."""
        return {
            name: value.numpy() for name, value in zip(self._variables, self._read(), strict=True)
        }

    def assign(self, values: Arrays) -> None:
        """Sets each variable to the array of its name in `values`."""
        for name, variable in self._variables.items():
            variable.assign(values[name], read_value=False)

    def _read_all(self) -> list[tf.Tensor]:
        return [variable.read_value() for variable in self._variables.values()]


def name_of(variable: tf.Variable) -> str:
    """Returns the name that checkpoints use for a variable, without TensorFlow's `:0`."""
    return variable.name.removesuffix(":0")
