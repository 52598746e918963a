"""LSTM and Transformer layers that act one step at a time and train on whole sequences.

Each layer is called with `features` [B * T, inputs], in which the T steps of a sequence are
adjacent, and with the `state` before the first step, each part [B, ...]. `ended` [B, T] is True
where an episode ends after that step, so that no memory crosses into the next episode. `ended=None`
means a single step.

The call returns the outputs [B * T, width] and the state after the last step. The caller must clear
that state where the last step ended an episode.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from distrl.config.model_config import ModelConfig
from distrl.core.policy import State
from distrl.networks.layers import MLP, Dense, Initializer
from distrl.ops.loops import map_structure, merged, scan


class LSTM:
    """One LSTM layer (Hochreiter and Schmidhuber, 1997). Its state is the output and the cell."""

    def __init__(self, name: str, inputs: int, config: ModelConfig, init: Initializer) -> None:
        self.width = config.memory_size
        self._input = Dense(f"{name}/input", inputs, 4 * self.width, init, gain=1.0)
        self._recurrent = init.kernel(f"{name}/recurrent/kernel", (self.width, 4 * self.width), 1.0)
        self.variables = [*self._input.variables, self._recurrent]
        self.state_spec = (tf.TensorSpec([self.width]),) * 2

    def __call__(
        self, features: tf.Tensor, state: State, ended: tf.Tensor | None
    ) -> tuple[tf.Tensor, State]:
        driven, recurrent = self._input(features), self._recurrent.read_value()
        if ended is None:
            state = _lstm_cell(driven + state[0] @ recurrent, state[1])
            return state[0], state
        keep = tf.pad(tf.cast(~ended[:, :-1], tf.float32), [(0, 0), (1, 0)], constant_values=1)
        by_time = tf.transpose(tf.reshape(driven, [*ended.shape, -1]), [1, 0, 2])
        outputs, cell = _lstm_over(by_time, recurrent, tf.transpose(keep)[..., None], state)
        by_sequence = tf.reshape(tf.transpose(outputs, [1, 0, 2]), [-1, self.width])
        return by_sequence, (outputs[-1], cell)


def _lstm_cell(gates: tf.Tensor, cell: tf.Tensor) -> State:
    write, forget, read, content = tf.split(gates, 4, axis=-1)
    # A forget bias of 1 makes an untrained network keep its cell (Jozefowicz et al., 2015).
    cell = tf.sigmoid(forget + 1) * cell + tf.sigmoid(write) * tf.tanh(content)
    return tf.sigmoid(read) * tf.tanh(cell), cell


def _lstm_over(
    driven: tf.Tensor, recurrent: tf.Tensor, keep: tf.Tensor, start: State
) -> tuple[tf.Tensor, tf.Tensor]:
    """Unrolls the LSTM, and returns the outputs [T, B, width] and the last cell [B, width].

    `driven` [T, B, 4 * width] is the input's contribution to the gates, and `keep` [T, B, 1] is 0
    where the state is reset before a step. No gradient flows through the last cell or to `start`.

    The backward pass is written by hand so that the recurrent kernel is transposed once, and its
    gradient is one product. Autodiff does both at every step, and takes three times as long.
    """
    steps = driven.shape[0]

    @tf.custom_gradient
    def unrolled(driven: tf.Tensor, recurrent: tf.Tensor) -> Any:
        def forward(state: State, t: tf.Tensor) -> tuple[State, State]:
            output, cell = (part * keep[t] for part in state)
            gates = driven[t] + output @ recurrent
            state = _lstm_cell(gates, cell)
            return state, (state[0], output, cell, gates)

        (_, last_cell), (outputs, inputs, cells, gates) = scan(forward, start, steps)

        def gradients(by_output: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            transposed = tf.transpose(recurrent)

            def backward(later: State, i: tf.Tensor) -> tuple[State, tf.Tensor]:
                t = steps - 1 - i
                sources = (gates[t], cells[t])
                with tf.GradientTape() as tape:
                    tape.watch(sources)
                    state = _lstm_cell(*sources)
                by_gates, by_cell = tape.gradient(
                    state, sources, (later[0] + by_output[t], later[1])
                )
                return (by_gates @ transposed * keep[t], by_cell * keep[t]), by_gates

            by_gates = scan(backward, map_structure(tf.zeros_like, start), steps)[1][::-1]
            return by_gates, tf.matmul(merged(inputs), merged(by_gates), transpose_a=True)

        return (outputs, last_cell), gradients

    return unrolled(driven, recurrent)


class Transformer:
    """One pre-norm Transformer block that attends to this step and `memory_length` earlier ones.

    The state holds the keys and values of the earlier steps, and flags for the steps that belong to
    the current episode. Positions are encoded as a learned attention bias for each distance.
    """

    def __init__(self, name: str, inputs: int, config: ModelConfig, init: Initializer) -> None:
        self.width = width = config.memory_size
        self._span, self._heads = config.memory_length, config.attention_heads
        self._embed = Dense(f"{name}/embed", inputs, width, init, gain=1.0)
        # With no bias, normalizing would hide the size of the input and leave only its direction.
        self._embed.bias.assign(init.rng.normal(0, width**-0.5, width).astype(np.float32))
        self._project = Dense(f"{name}/project", width, 3 * width, init, gain=1.0)
        self._mix = Dense(f"{name}/mix", width, width, init, gain=1.0)
        self._mlp = MLP(f"{name}/mlp", [width, 2 * width, width], "relu", init, output_gain=0.1)
        # At first, the earlier heads favour recent steps, and the last head favours no distance.
        slopes = np.linspace(1, 0, self._heads + 1)[1:] ** 2
        self._bias = tf.Variable(
            -np.outer(slopes, np.arange(self._span + 1)).astype(np.float32),
            name=f"{name}/distances",
        )
        layers = (self._embed, self._project, self._mix, self._mlp)
        self.variables = [*(v for layer in layers for v in layer.variables), self._bias]
        self.state_spec = (tf.TensorSpec([self._span, 2 * width]), tf.TensorSpec([self._span]))

    def __call__(
        self, features: tf.Tensor, state: State, ended: tf.Tensor | None
    ) -> tuple[tf.Tensor, State]:
        (remembered, filled), steps = state, 1 if ended is None else ended.shape[1]
        stream = self._embed(features)
        projected = tf.reshape(self._project(_normalize(stream)), [-1, steps, 3 * self.width])
        queries, fresh = tf.split(projected, [self.width, 2 * self.width], axis=-1)
        remembered = tf.concat([remembered, fresh], axis=1)

        # Episodes are numbered within the sequence. Empty memory slots get the number -1.
        if ended is None:
            episodes = tf.zeros_like(filled[:, :1])
        else:
            episodes = tf.cumsum(tf.cast(ended, tf.float32), axis=1, exclusive=True)
        related = episodes[:, :, None] == tf.concat([filled - 1, episodes], axis=1)[:, None]

        stream += self._mix(self._attend(queries, remembered, related))
        stream += self._mlp(_normalize(stream))
        state = (remembered[:, steps:], tf.cast(related[:, -1, steps:], tf.float32))
        return _normalize(stream), state

    def _attend(self, queries: tf.Tensor, remembered: tf.Tensor, related: tf.Tensor) -> tf.Tensor:
        """Returns the output [B * T, width] of multi-head attention for `queries` [B, T, width].

        `remembered` [B, S, 2 * width] holds the keys and values of S steps. A query attends only to
        steps within its span for which `related` [B, T, S] is True.
        """
        steps, places, depth = queries.shape[1], remembered.shape[1], self.width // self._heads
        queries, keys, values = (
            tf.transpose(tf.reshape(each, [-1, each.shape[1], self._heads, depth]), [0, 2, 1, 3])
            for each in (queries, *tf.split(remembered, 2, axis=-1))
        )
        distances = np.arange(steps)[:, None] + self._span - np.arange(places)
        in_reach = (distances >= 0) & (distances <= self._span)
        bias = tf.gather(self._bias.read_value(), (distances * in_reach).astype(np.int32), axis=1)
        scores = tf.matmul(queries, keys, transpose_b=True) / math.sqrt(depth) + bias
        weights = tf.nn.softmax(tf.where((related & in_reach)[:, None], scores, -1e9))
        return tf.reshape(tf.transpose(weights @ values, [0, 2, 1, 3]), [-1, self.width])


def _normalize(stream: tf.Tensor) -> tf.Tensor:
    return stream * tf.math.rsqrt(tf.reduce_mean(tf.square(stream), -1, keepdims=True) + 1e-5)


MEMORIES: dict[str | None, type[LSTM | Transformer]] = {"lstm": LSTM, "transformer": Transformer}
