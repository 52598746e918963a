"""A policy in TF-Agents' interface, which is the one that exports have."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import policy_step, time_step

from distrl.core.policy import Exploration, Policy, cleared
from distrl.core.spaces import Discrete, Leaf, Spaces
from distrl.policies.saved import identifiers


class TFAgentsPolicy(tf_policy.TFPolicy):
    """Takes raw observations, and gives actions that the environment accepts.

    Its state is the policy's, and then the last action if the policy sees that.
    """

    def __init__(self, policy: Policy, spaces: Spaces, exploration: Exploration | None) -> None:
        """With no `exploration` it is greedy."""
        self._policy, self._spaces, self._exploration = policy, spaces, exploration
        self._tracked = list(policy.variables)  # A SavedModel holds what attributes refer to.
        action = spaces.action
        action_specs = (
            tensor_spec.BoundedTensorSpec(leaf.shape, leaf.low.dtype, leaf.low, leaf.high, name)
            for leaf, name in zip(action.leaves, identifiers(action, "action"), strict=True)
        )
        state = [*policy.state_spec, *(action.leaves if spaces.previous_action else ())]
        super().__init__(
            self._time_step_spec_with(_usual_type),
            action.unflatten(action_specs),
            tuple(tf.TensorSpec(x.shape, x.dtype, f"state_{i}") for i, x in enumerate(state)),
            clip=False,
            automatic_state_reset=False,
            validate_args=False,
        )

    def other_signatures(self) -> Iterator[dict[str, Any]]:
        """Arguments of `action`, for observations in their own types and with all Boxes float32."""
        types: list[Callable[[Leaf], Any]] = [
            lambda leaf: leaf.low.dtype,
            lambda leaf: leaf.low.dtype if isinstance(leaf, Discrete) else np.float32,
        ]
        for type_of in types:
            specs = (self._time_step_spec_with(type_of), self.policy_state_spec)
            step, state = tensor_spec.add_outer_dim(specs, dim=None)
            yield {"time_step": step, "policy_state": state}

    def _time_step_spec_with(self, type_of: Callable[[Leaf], Any]) -> time_step.TimeStep:
        space = self._spaces.observation
        specs = (
            tf.TensorSpec(leaf.shape, type_of(leaf), name)
            for leaf, name in zip(space.leaves, identifiers(space, "observation"), strict=True)
        )
        return time_step.time_step_spec(space.unflatten(specs))

    def _action(self, time_step: Any, policy_state: Any, seed: Any = None) -> Any:
        policy, spaces, first = self._policy, self._spaces, time_step.is_first()
        state, count = cleared(policy_state, first), len(policy.state_spec)
        # Stored as its difference from no action, so that this state starts at zero too.
        last_action = map(tf.add, state[count:], spaces.no_action)
        feedback = spaces.feedback(last_action, tf.where(first, 0.0, time_step.reward))
        raw = (*spaces.observation.flatten(time_step.observation), *feedback)
        inputs = tuple(tf.cast(x, leaf.dtype) for x, leaf in zip(raw, spaces.inputs, strict=True))

        step = policy.step(inputs, state[:count], self._noise(tf.shape(first)[0]))
        action, state = self._for_env(step.action), step.state
        if spaces.previous_action:
            pairs = zip(action, spaces.no_action, strict=True)
            state += tuple(tf.cast(part, none.dtype) - none for part, none in pairs)
        return policy_step.PolicyStep(spaces.action.unflatten(action), state)

    def _noise(self, batch_size: tf.Tensor) -> Any:
        if self._exploration:
            seed = tf.random.uniform([2], maxval=2**30, dtype=tf.int32)
            return self._policy.noise(seed, [batch_size], self._exploration)
        with tf.init_scope():  # So that no random operation enters the graph.
            example = self._policy.noise(tf.constant([0, 0]), [1], Exploration())
        return tf.nest.map_structure(lambda part: tf.zeros(part.shape, part.dtype), example)

    def _for_env(self, action: tf.Tensor) -> list[tf.Tensor]:
        """`for_env` of the action space, in TensorFlow."""
        space, leaves = self._spaces.action, []
        for leaf, columns in zip(space.leaves, space.columns, strict=True):
            part, dtype = tf.reshape(action[:, columns], [-1, *leaf.shape]), leaf.low.dtype
            if isinstance(leaf, Discrete):
                part = tf.cast(part, tf.int64) + leaf.low.astype(np.int64)
            else:
                part = tf.cast(part, dtype) if dtype.kind == "f" else tf.round(part)
                low, high = (x.astype(part.dtype.as_numpy_dtype) for x in (leaf.low, leaf.high))
                part = tf.minimum(tf.maximum(part, low), high)
            leaves.append(tf.cast(part, dtype))
        return leaves

    def _distribution(self, time_step: Any, policy_state: Any) -> Any:
        raise NotImplementedError("distrl's exports give actions, not distributions.")


def _usual_type(leaf: Leaf) -> Any:
    """TF-Agents users expect float32 for any fraction."""
    return np.float32 if leaf.low.dtype.kind == "f" else leaf.low.dtype
