"""The policy of DQN and its relatives."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from distrl.core.policy import Exploration, PolicyStep, State
from distrl.networks.encoder import Encoder, Features
from distrl.networks.q_networks import QNetwork


class GreedyPolicy:
    """An epsilon-greedy `Policy`: takes the best legal action, or a random legal one to explore."""

    def __init__(
        self, encoder: Encoder, network: QNetwork, values: Callable[[tf.Tensor], tf.Tensor]
    ) -> None:
        """`values` reduces the network's atoms [N, options, atoms] to Q-values [N, options]."""
        self.encoder, self._network, self._values = encoder, network, values
        self.variables = [*network.variables, *encoder.variables]
        self.state_spec, self.normalized = encoder.state_spec, encoder.normalized

    def noise(self, seed: tf.Tensor, shape: list[int | tf.Tensor], exploration: Exploration) -> Any:
        """Returns noise [*shape, options] that decides where and how the policy explores.

        An exploring step gets positive random scores, which replace its Q-values. Others get zeros.
        """
        options = int(self.encoder.spaces.action.options[0])
        uniform = tf.random.stateless_uniform([*shape, 1 + options], seed)
        return tf.where(uniform[..., :1] < exploration.random, 1 + uniform[..., 1:], 0.0)

    def step(self, observation: tuple[tf.Tensor, ...], state: State, noise: Any) -> PolicyStep:
        """Returns the chosen options as float32 [B, 1]. Their `log_prob` is reported as 0."""
        features, state = self.encoder(observation, state)
        scores = tf.where(noise > 0, noise, self._values(self._network(features)))
        action = tf.cast(best_option(scores, features), tf.float32)
        return PolicyStep(action[:, None], tf.zeros_like(action), state)


def best_option(values: tf.Tensor, features: Features) -> tf.Tensor:
    """Returns the index [N] of the legal option with the highest of `values` [N, options]."""
    if features.legal:
        values = tf.where(features.legal[0], values, values.dtype.min)
    return tf.argmax(values, axis=1, output_type=tf.int32)
