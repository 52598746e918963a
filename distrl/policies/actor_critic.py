"""A policy with a state-value function, and the evaluation of both on collected sequences."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from distrl.config.model_config import ModelConfig
from distrl.core.policy import State, cleared
from distrl.core.sequence_batch import SequenceBatch
from distrl.core.spaces import Spaces
from distrl.networks.encoder import Features
from distrl.networks.layers import Initializer
from distrl.networks.trunk import Trunk
from distrl.networks.value import ValueNetwork
from distrl.ops.distributions import Distribution
from distrl.ops.loops import map_structure, merged, scan, split
from distrl.policies.stochastic import StochasticPolicy

_IMAGES_AT_ONCE = 256


class Subsequences(NamedTuple):
    """N subsequences of L steps, which can be trained on in any order. Without memory, L is 1."""

    features: Features  # Each tensor is [N, L, ...].
    ended: tf.Tensor  # [N, L]. True where an episode ends after the step.
    memory: State  # The state before each subsequence's first step. Each part is [N, ...].


class ActorCritic:
    """A stochastic policy and a value network, which share a trunk if `share_torso` is set."""

    def __init__(
        self,
        spaces: Spaces,
        config: ModelConfig,
        initial_std: float | None,
        subsequence_length: int,
        init: Initializer,
    ) -> None:
        self._length = subsequence_length
        self.policy = policy = StochasticPolicy(spaces, config, initial_std, init)
        self._shared = config.share_torso
        self._trunk = policy.trunk if self._shared else Trunk("value", policy.encoder, config, init)
        self.value = ValueNetwork(self._trunk.head("value", config.value_fc_layers, 1, 1.0))
        own_trunk = [] if self._shared else self._trunk.variables
        self.weights = [*policy.weights, *own_trunk, *self.value.network.variables]
        self.value_weights = [*self._trunk.variables, *self.value.network.variables]
        self.variables = [*policy.variables, *own_trunk, *self.value.variables]

    def __call__(self, subsequences: Subsequences) -> tuple[Distribution, tf.Tensor]:
        """Returns the action distribution and the normalized value of each of the N * L steps."""
        features = map_structure(merged, subsequences.features)
        hidden = self.hidden(subsequences)
        for_value = hidden if self._shared else self._trunk(features)[0]
        return self.policy.distribution(hidden, features), self.value.normalized(for_value)

    def read(self, batch: SequenceBatch) -> tuple[Subsequences, tf.Tensor]:
        """Encodes `batch` [T, B, ...] as subsequences, and evaluates its final observations.

        The values [T, B] are meaningful only at a truncation and at the last step, which is where
        returns bootstrap from them.
        """
        if self.policy.state_spec or self.policy.encoder.images:
            features, memory, final_value = self._retrace(batch)
        else:
            flat, _ = self.policy.encoder(map_structure(merged, batch.observation), ())
            features, memory = map_structure(lambda part: split(part, batch.reward.shape), flat), ()
            final_value = self.value_at(map_structure(merged, batch.final_observation), ())
        ended = batch.terminated | batch.truncated
        subsequences = Subsequences(map_structure(self.cut, features), self.cut(ended), memory)
        return subsequences, tf.reshape(final_value, ended.shape)

    def hidden(self, subsequences: Subsequences) -> tf.Tensor:
        """Returns the output [N * L, width] of the policy's trunk."""
        return self.policy.trunk(
            map_structure(merged, subsequences.features), subsequences.memory, subsequences.ended
        )[0]

    def values(self, subsequences: Subsequences, shape: tf.TensorShape) -> tf.Tensor:
        """Returns each step's value in units of reward, in the batch's `shape` [T, B]."""

        def of(subsequences: Subsequences) -> tf.Tensor:
            features = map_structure(merged, subsequences.features)
            return self.value(self._trunk(features, subsequences.memory, subsequences.ended)[0])

        return self._by_step(of, subsequences, shape)

    def log_probs(self, subsequences: Subsequences, action: tf.Tensor) -> tf.Tensor:
        """Returns the log-probabilities [T, B] of `action` [T, B, A] under the current weights."""

        def of(both: tuple[Subsequences, tf.Tensor]) -> tf.Tensor:
            return self(both[0])[0].log_prob(merged(both[1]))

        return self._by_step(of, (subsequences, self.cut(action)), action.shape[:2])

    def _by_step(self, of: Callable[[Any], tf.Tensor], subsequences: Any, shape: Any) -> tf.Tensor:
        """Applies `of`, which returns one number per step, and arranges the results as [T, B]."""
        if self.policy.encoder.images:  # A CNN's activations for all steps would not fit in memory.
            count, most = math.prod(shape) // self._length, max(_IMAGES_AT_ONCE // self._length, 1)
            size = next(n for n in range(most, 0, -1) if count % n == 0)
            groups = map_structure(lambda part: split(part, [count // size, size]), subsequences)
            results = tf.map_fn(of, groups, fn_output_signature=tf.float32, parallel_iterations=1)
        else:
            results = of(subsequences)
        by_subsequence = tf.reshape(results, [-1, shape[1], self._length])
        return tf.reshape(tf.transpose(by_subsequence, [0, 2, 1]), shape)

    def cut(self, steps: tf.Tensor) -> tf.Tensor:
        """Cuts `steps` [T, B, ...] into subsequences [N, L, ...], where N = B * T / L."""
        if self._length > 1:
            steps = tf.experimental.numpy.swapaxes(split(steps, [-1, self._length]), 1, 2)
            return merged(steps)
        return merged(steps)[:, None]

    def value_at(self, observation: tuple[tf.Tensor, ...], state: State) -> tf.Tensor:
        """Returns the values [B] of raw observations [B, ...], given the policy's `state`."""
        frames, memory = self.policy.split(state)
        return self.value(self._trunk(self.policy.encoder(observation, frames)[0], memory)[0])

    def _retrace(self, batch: SequenceBatch) -> tuple[Features, State, tf.Tensor]:
        """Steps through the batch as the actor did, starting from the state that the actor stored.

        Returns the features [T, B, ...], the memory [N, ...] before each subsequence, and the final
        values, which hold T * B numbers.
        """
        policy, (length, num_envs) = self.policy, batch.reward.shape
        bootstraps = tf.reduce_any(batch.truncated, axis=1) | (tf.range(length) == length - 1)

        def step(state: State, t: tf.Tensor) -> tuple[State, Any]:
            now = map_structure(lambda column: column[t], batch._replace(state=()))
            frames, memory = policy.split(state)
            features, frames = policy.encoder(now.observation, frames)
            state = (*frames, *(policy.trunk(features, memory)[1] if memory else ()))
            final_value = tf.cond(
                bootstraps[t],
                lambda: self.value_at(now.final_observation, state),
                lambda: tf.zeros([num_envs]),
            )
            return cleared(state, now.terminated | now.truncated), (features, final_value)

        def subsequence(state: State, number: tf.Tensor) -> tuple[State, Any]:
            first = number * self._length
            after, steps = scan(lambda state, i: step(state, first + i), state, self._length)
            return after, (*steps, policy.split(state)[1])

        start = map_structure(lambda part: part[0], batch.state)
        features, final_value, memory = map_structure(
            merged, scan(subsequence, start, length // self._length)[1]
        )
        return features, memory, final_value
