"""Runs a policy in a group of environments for a fixed number of steps."""

import numpy as np
import tensorflow as tf

from distrl.core.inline import inline
from distrl.core.policy import Policy
from distrl.core.sequence import Sequence, empty_sequence
from distrl.core.spaces import Spaces
from distrl.roles.episodes import Episodes


class Rollout:
    """The whole loop is one graph that calls back into the environments.

    That costs a fraction of calling a `tf.function` at every step.
    """

    def __init__(
        self, policy: Policy, spaces: Spaces, length: int, num_envs: int, *, greedy: bool = False
    ) -> None:
        self._policy, self._spaces, self._greedy = policy, spaces, greedy
        self._length, self._num_envs = length, num_envs
        space = spaces.observation
        inputs = tf.TensorSpec([num_envs, *space.shape], space.dtype), tf.TensorSpec([2], tf.int32)
        self._loop = inline(self._graph, *inputs)

    def __call__(self, episodes: Episodes, rng: np.random.Generator) -> Sequence:
        """All randomness, the policy's and the resets', comes from `rng`."""
        self._episodes, self._rng = episodes, rng
        self._sequence = empty_sequence(self._spaces, self._length, self._num_envs)
        self._error: BaseException | None = None
        seed = rng.integers(2**31, size=2, dtype=np.int32)
        try:
            self._loop(episodes.observation, seed)
        except Exception:
            if self._error is None:
                raise
        if self._error:
            raise self._error
        return self._sequence

    def _graph(self, observation: tf.Tensor, seed: tf.Tensor) -> list[tf.Tensor]:
        noise = self._policy.noise(seed, [self._length, self._num_envs])
        noise = tf.zeros_like(noise) if self._greedy else noise

        def body(t: tf.Tensor, observation: tf.Tensor, state: tuple) -> tuple:
            step = self._policy.step(observation, state, tf.gather(noise, t))
            following = tf.numpy_function(
                self._guarded_step, [t, step.action, step.log_prob], observation.dtype
            )
            following.set_shape(observation.shape)
            return t + 1, following, step.state

        # Enough while no policy has memory: one that has must keep it with the shard's state.
        start = (0, observation, self._policy.initial_state(self._num_envs))
        return [tf.while_loop(lambda t, *_: t < self._length, body, start)[0]]

    def _guarded_step(self, t: np.ndarray, action: np.ndarray, log_prob: np.ndarray) -> np.ndarray:
        try:
            return self._step(int(t), action, log_prob)
        except BaseException as error:
            self._error = error  # TensorFlow would replace it with one of its own.
            raise RuntimeError from None

    def _step(self, t: int, action: np.ndarray, log_prob: np.ndarray) -> np.ndarray:
        sequence, episodes = self._sequence, self._episodes
        sequence.observation[t] = episodes.observation
        sequence.action[t], sequence.log_prob[t] = action, log_prob
        step = episodes.step(self._spaces.action.for_env(action), self._rng)
        sequence.reward[t] = step.reward
        if len(ended := episodes.just_ended):
            sequence.terminated[t], sequence.truncated[t] = step.terminated, step.truncated
            sequence.final_observation[t, ended] = step.observation[ended]
        if t == self._length - 1:
            sequence.final_observation[t] = step.observation
        return episodes.observation
