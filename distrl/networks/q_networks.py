"""Networks that estimate action values, for discrete and for continuous actions."""

import tensorflow as tf

from distrl.config.model_config import ModelConfig
from distrl.networks.encoder import Encoder, Features
from distrl.networks.layers import Initializer
from distrl.networks.trunk import Trunk


class QNetwork:
    """A Q-network for one discrete action, with `atoms` outputs for each option.

    The atoms are one Q-value, or the logits or quantiles of a distribution over returns. With
    `dueling`, the output is value + advantage - mean(advantage) (Wang et al., 2016).
    """

    def __init__(
        self,
        name: str,
        encoder: Encoder,
        config: ModelConfig,
        init: Initializer,
        atoms: int,
        dueling: bool,
    ) -> None:
        self._dueling = dueling
        self._shape = (int(encoder.spaces.action.options[0]) + dueling, atoms)
        self._trunk = Trunk(name, encoder, config, init)
        self._head = self._trunk.head(name, config.value_fc_layers, self._shape[0] * atoms, 0.1)
        self.variables = [*self._trunk.variables, *self._head.variables]

    def __call__(self, features: Features) -> tf.Tensor:
        """Returns the atoms [N, options, atoms] for the `features` of N observations."""
        outputs = tf.reshape(self._head(self._trunk(features)[0]), [-1, *self._shape])
        if not self._dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)


class Critics:
    """`count` Q-networks for continuous actions, as separate heads on one shared trunk."""

    def __init__(
        self, name: str, encoder: Encoder, config: ModelConfig, init: Initializer, count: int
    ) -> None:
        self._trunk = Trunk(name, encoder, config, init)
        layers, width = config.value_fc_layers, encoder.spaces.action.width
        self._heads = [self._trunk.head(f"{name}_{i}", layers, 1, 0.1, width) for i in range(count)]
        self.variables = self._trunk.variables + [v for head in self._heads for v in head.variables]

    def __call__(self, features: Features, action: tf.Tensor) -> list[tf.Tensor]:
        """Returns each critic's Q-values [N] for `action` [N, A], which is scaled to [-1, 1]."""
        inputs = tf.concat([self._trunk(features)[0], action], axis=1)
        return [head(inputs)[:, 0] for head in self._heads]
