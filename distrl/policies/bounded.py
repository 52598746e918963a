"""The policies of DDPG, TD3 and SAC. Actor and critic networks use actions scaled to [-1, 1]."""

import abc
import math
from typing import Any

import tensorflow as tf

from distrl.config.model_config import ModelConfig
from distrl.core.policy import Exploration, PolicyStep, State
from distrl.networks.encoder import Encoder, Features
from distrl.networks.layers import Initializer
from distrl.networks.trunk import Trunk
from distrl.ops.distributions import Gaussian

_OU_MEMORY = 0.85
_LOG_STD_RANGE = (-10.0, 2.0)


class ActorNetwork:
    """A trunk and a head with `per_action` unsquashed outputs for each of the A action numbers."""

    def __init__(
        self, name: str, encoder: Encoder, config: ModelConfig, init: Initializer, per_action: int
    ) -> None:
        self._trunk = Trunk(name, encoder, config, init)
        outputs = per_action * encoder.spaces.action.width
        self._head = self._trunk.head(name, config.actor_fc_layers, outputs, 0.01)
        self.variables = [*self._trunk.variables, *self._head.variables]

    def __call__(self, features: Features) -> tf.Tensor:
        """Returns the outputs [N, per_action * A] for the `features` of N observations."""
        return self._head(self._trunk(features)[0])


class BoundedPolicy(abc.ABC):
    """A `Policy` that picks actions in [-1, 1] and rescales them to the environment's bounds."""

    def __init__(self, encoder: Encoder, network: ActorNetwork) -> None:
        self.encoder, self.network = encoder, network
        self.variables = [*network.variables, *encoder.variables]
        self.state_spec, self.normalized = encoder.state_spec, encoder.normalized
        self.width = encoder.spaces.action.width
        self._centre, self._half_range = encoder.spaces.action.bounds.scale

    def unit(self, action: tf.Tensor) -> tf.Tensor:
        """Rescales `action` [..., A] from the environment's bounds to [-1, 1]."""
        return (action - self._centre) / self._half_range

    def noise(self, seed: tf.Tensor, shape: list[int | tf.Tensor], exploration: Exploration) -> Any:
        """Returns Gaussian noise, flags for acting at random instead, and uniform random actions.

        Their shapes are [*shape, A], [*shape, 1] and [*shape, A].
        """
        normal = Gaussian.noise(seed, [*shape, self.width]) * exploration.noise
        uniform = tf.random.stateless_uniform([*shape, 1 + self.width], seed // 2 + 1)
        return normal, uniform[..., :1] < exploration.random, 2 * uniform[..., 1:] - 1

    def step(self, observation: tuple[tf.Tensor, ...], state: State, noise: Any) -> PolicyStep:
        """Returns actions [B, A] in the environment's scale. Their `log_prob` is reported as 0."""
        (normal, at_random, uniform), count = noise, len(self.encoder.state_spec)
        features, frames = self.encoder(observation, state[:count])
        action, own = self._explore(features, state[count:], normal)
        action = tf.where(at_random, uniform, action) * self._half_range + self._centre
        return PolicyStep(action, tf.zeros_like(action[:, 0]), (*frames, *own))

    @abc.abstractmethod
    def _explore(
        self, features: Features, state: State, normal: tf.Tensor
    ) -> tuple[tf.Tensor, State]: ...


class DeterministicPolicy(BoundedPolicy):
    """The policy of DDPG and TD3: the tanh of the network's output, plus exploration noise.

    The noise is independent at each step or, if `correlated_noise`, an Ornstein-Uhlenbeck process.
    """

    def __init__(self, encoder: Encoder, network: ActorNetwork, correlated_noise: bool) -> None:
        super().__init__(encoder, network)
        self.state_spec += (tf.TensorSpec([self.width]),) * correlated_noise

    def _explore(
        self, features: Features, state: State, normal: tf.Tensor
    ) -> tuple[tf.Tensor, State]:
        if state:  # The square root makes the stationary standard deviation that of `normal`.
            normal = _OU_MEMORY * state[0] + math.sqrt(1 - _OU_MEMORY**2) * normal
        action = tf.clip_by_value(tf.tanh(self.network(features)) + normal, -1.0, 1.0)
        return action, (normal,) * len(state)


class SquashedPolicy(BoundedPolicy):
    """SAC's policy: the tanh of a Gaussian whose mean and std both depend on the observation."""

    def sample(self, features: Features, normal: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns actions [N, A] in [-1, 1] and their log-probabilities [N], both differentiable.

        `normal` [N, A] is standard normal noise.
        """
        mean, log_std = tf.split(self.network(features), 2, axis=1)
        gaussian = Gaussian(mean, tf.clip_by_value(log_std, *_LOG_STD_RANGE))
        raw = gaussian.sample(normal)
        # This is a stable form of log(1 - tanh(raw)^2). Softplus is several times slower under XLA.
        log_slope = 2 * (math.log(2) - tf.abs(raw) - tf.math.log(1 + tf.exp(-2 * tf.abs(raw))))
        return tf.tanh(raw), gaussian.log_prob_of_noise(normal) - tf.reduce_sum(log_slope, axis=1)

    def _explore(
        self, features: Features, state: State, normal: tf.Tensor
    ) -> tuple[tf.Tensor, State]:
        return self.sample(features, normal)[0], state
