"""The policy of policy-gradient methods."""

from typing import Any

import tensorflow as tf

from distrl.config.model_config import ModelConfig
from distrl.core.policy import Exploration, PolicyStep, State
from distrl.core.spaces import Spaces
from distrl.networks.encoder import Encoder, Features
from distrl.networks.layers import Initializer
from distrl.networks.trunk import Trunk
from distrl.ops.distributions import Distribution
from distrl.policies.heads import head_for


class StochasticPolicy:
    """A `Policy` that samples its actions: an encoder, a trunk, an MLP, then a distribution."""

    def __init__(
        self, spaces: Spaces, config: ModelConfig, initial_std: float | None, init: Initializer
    ) -> None:
        self.encoder = Encoder(spaces, config)
        self.trunk = Trunk("trunk", self.encoder, config, init)
        self._head = head_for(spaces.action, initial_std)
        self._network = self.trunk.head("policy", config.actor_fc_layers, self._head.width, 0.01)
        self.weights = [*self.trunk.variables, *self._network.variables, *self._head.variables]
        self.variables = [*self.weights, *self.encoder.variables]
        self.state_spec = (*self.encoder.state_spec, *self.trunk.state_spec)
        self.normalized = self.encoder.normalized

    def split(self, state: State) -> tuple[State, State]:
        """Splits the policy's `state` into the encoder's frames and the trunk's memory."""
        count = len(self.encoder.state_spec)
        return state[:count], state[count:]

    def distribution(self, hidden: tf.Tensor, features: Features) -> Distribution:
        """Returns the action distribution, given the trunk's output [N, width] for `features`."""
        return self._head(self._network(hidden), features.legal)

    def noise(self, seed: tf.Tensor, shape: list[int | tf.Tensor], exploration: Exploration) -> Any:
        """Returns the noise for sampling actions. This policy ignores `exploration`."""
        return self._head.noise(seed, shape)

    def step(self, observation: tuple[tf.Tensor, ...], state: State, noise: Any) -> PolicyStep:
        frames, memory = self.split(state)
        features, frames = self.encoder(observation, frames)
        hidden, memory = self.trunk(features, memory)
        distribution = self.distribution(hidden, features)
        action = distribution.sample(noise)
        return PolicyStep(action, distribution.log_prob(action), (*frames, *memory))
