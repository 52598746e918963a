"""A policy and a value function, and how both read a collected sequence."""

from typing import Any, NamedTuple

import tensorflow as tf

from distrl.core.model_config import ModelConfig
from distrl.core.policy import State, cleared
from distrl.core.sequence import Sequence
from distrl.core.spaces import Spaces
from distrl.networks.encoder import Features
from distrl.networks.layers import Initializer
from distrl.networks.trunk import Trunk
from distrl.networks.value import ValueNetwork
from distrl.ops.distributions import Distribution
from distrl.policies.stochastic import StochasticPolicy

_IMAGES_AT_ONCE = 256


class Pieces(NamedTuple):
    """N pieces of L steps each, which can be trained on in any order. Without memory, L is 1."""

    features: Features  # Each [N, L, ...].
    ended: tf.Tensor  # [N, L]
    memory: State  # Each [N, ...], before a piece's first step.


class ActorCritic:
    def __init__(
        self,
        spaces: Spaces,
        config: ModelConfig,
        initial_std: float | None,
        piece_length: int,
        init: Initializer,
    ) -> None:
        self._length = piece_length
        self.policy = policy = StochasticPolicy(spaces, config, initial_std, init)
        self._shared = config.share_torso
        self._trunk = policy.trunk if self._shared else Trunk("value", policy.encoder, config, init)
        self.value = ValueNetwork(self._trunk.head("value", config.value_fc_layers, 1, 1.0))
        own_trunk = [] if self._shared else self._trunk.variables
        weights = [*policy.weights, *own_trunk, *self.value.network.variables]
        self.trainable = [variable for variable in weights if variable.trainable]
        self.variables = [*policy.variables, *own_trunk, *self.value.variables]

    def __call__(self, pieces: Pieces) -> tuple[Distribution, tf.Tensor]:
        """The action distribution and the normalized value of each step, [N x L]."""
        features = _each(merged, pieces.features)
        hidden, _ = self.policy.trunk(features, pieces.memory, pieces.ended)
        for_value = hidden if self._shared else self._trunk(features)[0]
        return self.policy.distribution(hidden, features), self.value.normalized(for_value)

    def read(self, batch: Sequence) -> tuple[Pieces, tf.Tensor]:
        """The batch in pieces, and the value [T, B] of each final observation that counts."""
        if self.policy.state_spec or self.policy.encoder.images:
            features, memory, final_value = self._retrace(batch)
        else:
            flat, _ = self.policy.encoder(_each(merged, batch.observation), ())
            features, memory = _each(lambda part: _split(part, batch.reward.shape), flat), ()
            final_value = self.value_at(_each(merged, batch.final_observation), ())
        ended = batch.terminated | batch.truncated
        pieces = Pieces(_each(self.cut, features), self.cut(ended), memory)
        return pieces, tf.reshape(final_value, ended.shape)

    def values(self, pieces: Pieces, shape: tf.TensorShape) -> tf.Tensor:
        """The value of each step, back in the batch's `shape` [T, B]."""

        def of(pieces: Pieces) -> tf.Tensor:
            features = _each(merged, pieces.features)
            return self.value(self._trunk(features, pieces.memory, pieces.ended)[0])

        if self.policy.encoder.images:  # A CNN's activations are too large to hold for all.
            count, most = pieces.ended.shape[0], max(_IMAGES_AT_ONCE // self._length, 1)
            size = next(n for n in range(most, 0, -1) if count % n == 0)
            groups = _each(lambda part: _split(part, [count // size, size]), pieces)
            values = tf.map_fn(of, groups, fn_output_signature=tf.float32, parallel_iterations=1)
        else:
            values = of(pieces)
        by_piece = tf.reshape(values, [-1, shape[1], self._length])
        return tf.reshape(tf.transpose(by_piece, [0, 2, 1]), shape)

    def cut(self, steps: tf.Tensor) -> tf.Tensor:
        """From [T, B, ...] to pieces [N, L, ...]."""
        if self._length > 1:
            steps = tf.experimental.numpy.swapaxes(_split(steps, [-1, self._length]), 1, 2)
            return merged(steps)
        return merged(steps)[:, None]

    def value_at(self, observation: tuple[tf.Tensor, ...], state: State) -> tf.Tensor:
        frames, memory = self.policy.split(state)
        return self.value(self._trunk(self.policy.encoder(observation, frames)[0], memory)[0])

    def _retrace(self, batch: Sequence) -> tuple[Features, State, tf.Tensor]:
        """Follows the steps as the actor did, from the state that it stored."""
        policy, (length, num_envs) = self.policy, batch.reward.shape
        bootstraps = tf.reduce_any(batch.truncated, axis=1) | (tf.range(length) == length - 1)

        def step(state: State, t: tf.Tensor) -> tuple[State, Any]:
            now = _each(lambda column: column[t], batch._replace(state=()))
            frames, memory = policy.split(state)
            features, frames = policy.encoder(now.observation, frames)
            state = (*frames, *(policy.trunk(features, memory)[1] if memory else ()))
            final_value = tf.cond(
                bootstraps[t],
                lambda: self.value_at(now.final_observation, state),
                lambda: tf.zeros([num_envs]),
            )
            return cleared(state, now.terminated | now.truncated), (features, final_value)

        def piece(state: State, number: tf.Tensor) -> tuple[State, Any]:
            first = number * self._length
            after, steps = _scan(lambda state, i: step(state, first + i), state, self._length)
            return after, (*steps, policy.split(state)[1])

        start = _each(lambda part: part[0], batch.state)
        features, final_value, memory = _each(
            merged, _scan(piece, start, length // self._length)[1]
        )
        return features, memory, final_value


def merged(tensor: tf.Tensor) -> tf.Tensor:
    """With its first two axes as one."""
    return tf.reshape(tensor, [-1, *tensor.shape[2:]])


def _split(tensor: tf.Tensor, leading: Any) -> tf.Tensor:
    return tf.reshape(tensor, [*leading, *tensor.shape[1:]])


_each = tf.nest.map_structure


def _scan(body: Any, state: State, count: int) -> tuple[State, Any]:
    """Calls `body(state, i)` for the next state and an output. Stacks the outputs."""
    if count == 1:
        state, output = body(state, 0)
        return state, _each(lambda part: part[None], output)
    traced = tf.function(body, autograph=False).get_concrete_function(state, tf.constant(0))
    arrays = _each(
        lambda part: tf.TensorArray(part.dtype, count, element_shape=part.shape),
        traced.structured_outputs[1],
    )

    def advance(i: tf.Tensor, state: State, arrays: Any) -> tuple[tf.Tensor, State, Any]:
        state, output = traced(state, i)
        return i + 1, state, _each(lambda array, part: array.write(i, part), arrays, output)

    _, state, arrays = tf.while_loop(
        lambda i, *_: i < count, advance, (0, state, arrays), maximum_iterations=count
    )
    return state, _each(lambda array: array.stack(), arrays)
