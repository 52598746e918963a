"""Runs a policy in a group of environments for a fixed number of steps."""

import numpy as np
import tensorflow as tf

from distrl.acting.env_runner import EnvRunner
from distrl.core.policy import Exploration, Policy, State, cleared
from distrl.core.sequence_batch import SequenceBatch, empty_sequence
from distrl.core.spaces import Leaves, Spaces
from distrl.ops.inline import inline

_DEFAULT_EXPLORATION = Exploration()


class Rollout:
    """Collects T = `length` steps from B = `num_envs` environments in each call.

    The whole loop is one TensorFlow graph that calls back into the environments, which costs much
    less than calling a `tf.function` at every step. A `greedy` rollout acts with zero noise.
    """

    def __init__(
        self, policy: Policy, spaces: Spaces, length: int, num_envs: int, *, greedy: bool = False
    ) -> None:
        self._policy, self._spaces, self._greedy = policy, spaces, greedy
        self._length, self._num_envs = length, num_envs
        self._input_specs = [tf.TensorSpec([num_envs, *x.shape], x.dtype) for x in spaces.inputs]
        state = [tf.TensorSpec([num_envs, *x.shape], x.dtype) for x in policy.state_spec]
        self._loop = inline(
            self._graph,
            tf.TensorSpec([2], tf.int32),
            tf.TensorSpec([2]),
            *self._input_specs,
            *state,
        )

    def empty_sequence(self) -> SequenceBatch:
        """Returns a batch of zeros, [T, B, ...], with the shapes and dtypes that a call returns."""
        return empty_sequence(self._spaces, self._policy.state_spec, self._length, self._num_envs)

    def __call__(
        self,
        runner: EnvRunner,
        rng: np.random.Generator,
        exploration: Exploration = _DEFAULT_EXPLORATION,
    ) -> SequenceBatch:
        """Advances `runner` by T steps and returns them as a batch [T, B, ...].

        The policy's noise and the environments' resets both draw on `rng`.
        """
        self._runner, self._rng = runner, rng
        self._sequence = self.empty_sequence()._replace(
            state=tuple(part[None].copy() for part in runner.memory)
        )
        self._error: BaseException | None = None
        seed = rng.integers(2**31, size=2, dtype=np.int32)
        try:
            _, *memory = self._loop(
                seed, np.array(exploration, np.float32), *runner.observation, *runner.memory
            )
            runner.memory = tuple(memory)
        except Exception:
            if self._error is None:
                raise
        if self._error:
            raise self._error
        return self._sequence

    def _graph(self, seed: tf.Tensor, exploration: tf.Tensor, *start: tf.Tensor) -> list[tf.Tensor]:
        noise = self._policy.noise(
            seed, [self._length, self._num_envs], Exploration(*tf.unstack(exploration))
        )
        noise = tf.nest.map_structure(tf.zeros_like, noise) if self._greedy else noise
        count = len(self._input_specs)
        specs = [*self._input_specs, tf.TensorSpec([self._num_envs], tf.bool)]

        def body(t: tf.Tensor, observation: tuple[tf.Tensor, ...], state: State) -> tuple:
            noise_now = tf.nest.map_structure(lambda part: tf.gather(part, t), noise)
            step = self._policy.step(observation, state, noise_now)
            results = tf.numpy_function(
                self._guarded_step, [t, step.action, step.log_prob], [x.dtype for x in specs]
            )
            for result, spec in zip(results, specs, strict=True):
                result.set_shape(spec.shape)
            return t + 1, tuple(results[:-1]), cleared(step.state, ended=results[-1])

        loop = (0, start[:count], start[count:])
        steps, _, state = tf.while_loop(lambda t, *_: t < self._length, body, loop)
        return [steps, *state]

    def _guarded_step(self, t: np.ndarray, action: np.ndarray, log_prob: np.ndarray) -> Leaves:
        try:
            return self._step(int(t), action, log_prob)
        except BaseException as error:
            self._error = error  # Kept for `__call__`, as TensorFlow would raise its own instead.
            raise RuntimeError from None

    def _step(self, t: int, action: np.ndarray, log_prob: np.ndarray) -> Leaves:
        """Applies the policy's `action`, and records it with its `log_prob` as time step `t`.

        Returns the policy's next inputs, followed by a flag per environment for an episode's end.
        """
        sequence, runner = self._sequence, self._runner
        for column, part in zip(sequence.observation, runner.observation, strict=True):
            column[t] = part
        sequence.action[t], sequence.log_prob[t] = action, log_prob
        step = runner.step(self._spaces.action.for_env(action), self._rng)
        sequence.reward[t] = step.reward
        last = t == self._length - 1
        if last or len(runner.just_ended):
            sequence.terminated[t], sequence.truncated[t] = step.terminated, step.truncated
            rows = slice(None) if last else runner.just_ended
            for column, part in zip(sequence.final_observation, step.observation, strict=True):
                column[t, rows] = part[rows]
        return (*runner.observation, step.terminated | step.truncated)
