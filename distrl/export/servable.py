"""Gives a policy the functions, signatures and specs that TF-Agents' `PolicySaver` writes."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from distrl.core.policy import Exploration, Policy, State, cleared
from distrl.core.spaces import Box, Discrete, Leaf, Spaces
from distrl.export import specs
from distrl.export.saved import identifiers, signature_names
from distrl.export.specs import PolicyStep, TimeStep


class Servable:
    """Wraps a policy to take raw observations and return actions that the environment accepts.

    The state is the policy's own state, followed by the previous action if the policy observes it.
    """

    def __init__(self, policy: Policy, spaces: Spaces, exploration: Exploration | None) -> None:
        """Wraps `policy` to act with the noise of `exploration`, or greedily if that is None."""
        self._policy, self._spaces, self._exploration = policy, spaces, exploration
        state = [*policy.state_spec, *(spaces.action.leaves if spaces.previous_action else ())]
        self._state_spec = tuple(
            tf.TensorSpec(part.shape, part.dtype, f"state_{i}") for i, part in enumerate(state)
        )
        # Every signature calls this one function, so the network is traced and stored once.
        self._step = _function(self._step_on_inputs)

    def specs_file(self) -> bytes:
        """Returns the content of `policy_specs.pbtxt`, which TF-Agents' loader reads."""
        space = self._spaces.action
        action = space.unflatten(
            specs.Bounded(name, leaf.low, leaf.high)
            for leaf, name in zip(space.leaves, identifiers(space, "action"), strict=True)
        )
        return specs.encode(
            self._time_step_spec(_usual_type), specs.with_text_keys(action), self._state_spec
        )

    def save(self, path: str, train_step: tf.Variable, metadata: dict[str, tf.Variable]) -> None:
        """Writes the SavedModel to `path`, except for the file that `specs_file` returns.

        The model returns `train_step` from `get_train_step`, and `metadata` from `get_metadata`.
        """
        root = tf.Module()
        root.train_step, root.metadata = train_step, metadata
        root.model_variables = tuple(self._policy.variables)
        root.action = _function(self._action)
        for type_of in (_usual_type, _own_type, _float_for_a_box):
            root.action.get_concrete_function(*self._action_arguments(type_of))
        batch_size = tf.TensorSpec([], tf.int32, "batch_size")
        root.get_initial_state = _function(self._initial_state)
        root.get_initial_state.get_concrete_function(batch_size)
        root.get_train_step = _function(lambda: train_step).get_concrete_function()
        root.get_metadata = _function(lambda: metadata).get_concrete_function()

        by_path = self._named_by_path()
        inputs, outputs = signature_names(
            self._spaces.observation, self._spaces.action, len(self._state_spec), by_path
        )
        state_names = [str(i) if by_path else x.name for i, x in enumerate(self._state_spec)]
        arguments = self._action_arguments(_usual_type)
        (*fields, observation), state = arguments
        observed = specs.leaves_of(self._spaces.observation, observation)
        flat_arguments = [
            tf.TensorSpec(spec.shape, spec.dtype, name)
            for spec, name in zip((*fields, *observed, *state), inputs, strict=True)
        ]

        def action(step_type: tf.Tensor, reward: tf.Tensor, _: tf.Tensor, *rest: tf.Tensor) -> Any:
            return self._act(step_type, reward, rest[: len(observed)], rest[len(observed) :])

        acting = _signature(action, flat_arguments, outputs)

        # PolicySaver names these outputs by dtype, so only the last of each dtype is kept.
        by_type = {variable.dtype.name: variable for _, variable in sorted(metadata.items())}
        signatures = {
            "action": acting,
            "serving_default": acting,  # TensorFlow Serving calls this signature by default.
            "get_initial_state": _signature(self._initial_state, [batch_size], state_names),
            "get_train_step": _signature(lambda: train_step, [], [train_step.dtype.name]),
            "get_metadata": _signature(lambda: list(by_type.values()), [], list(by_type)),
        }
        tf.saved_model.save(root, path, signatures)

    def _named_by_path(self) -> bool:
        """Returns True if signatures can use TF-Agents' path names, which allow no spaces."""
        paths = self._spaces.observation.names("observation") + self._spaces.action.names("action")
        as_arguments = {path.lower().replace("/", "_") for path in paths}
        is_plain = all(re.fullmatch(r"[\w/]+", path, re.ASCII) for path in paths)
        return is_plain and len(as_arguments) == len(paths)

    def _time_step_spec(self, type_of: Callable[[Leaf], Any]) -> TimeStep:
        space = self._spaces.observation
        observation = space.unflatten(
            tf.TensorSpec(leaf.shape, type_of(leaf), name)
            for leaf, name in zip(space.leaves, identifiers(space, "observation"), strict=True)
        )
        reward, discount = (tf.TensorSpec([], name=name) for name in ("reward", "discount"))
        step_type = tf.TensorSpec([], tf.int32, "step_type")
        return TimeStep(step_type, reward, discount, specs.with_text_keys(observation))

    def _action_arguments(self, type_of: Callable[[Leaf], Any]) -> tuple[TimeStep, State]:
        return tf.nest.map_structure(
            lambda spec: tf.TensorSpec([None, *spec.shape], spec.dtype, spec.name),
            (self._time_step_spec(type_of), self._state_spec),
        )

    def _initial_state(self, batch_size: tf.Tensor) -> State:
        return tuple(tf.zeros([batch_size, *spec.shape], spec.dtype) for spec in self._state_spec)

    def _action(self, time_step: TimeStep, policy_state: State = (), seed: None = None) -> Any:
        observed = specs.leaves_of(self._spaces.observation, time_step.observation)
        action, state = self._act(time_step.step_type, time_step.reward, observed, policy_state)
        return PolicyStep(specs.with_text_keys(self._spaces.action.unflatten(action)), state)

    def _act(self, step_type: tf.Tensor, reward: tf.Tensor, observed: Any, state: State) -> Any:
        observation = tuple(map(_read, self._spaces.observation.leaves, observed))
        return self._step(step_type, reward, observation, state)

    def _step_on_inputs(
        self, step_type: tf.Tensor, reward: tf.Tensor, observation: Any, state: State
    ) -> tuple[list[tf.Tensor], State]:
        policy, spaces, first = self._policy, self._spaces, tf.equal(step_type, specs.FIRST)
        state, count = cleared(state, first), len(policy.state_spec)
        # The state holds the previous action minus `no_action`, so that it too starts at zero.
        last_action = map(tf.add, state[count:], spaces.no_action)
        raw = (*observation, *spaces.feedback(last_action, tf.where(first, 0.0, reward)))
        inputs = tuple(tf.cast(x, leaf.dtype) for x, leaf in zip(raw, spaces.inputs, strict=True))

        step = policy.step(inputs, state[:count], self._noise(tf.shape(first)[0]))
        action, state = self._for_env(step.action), step.state
        if spaces.previous_action:
            pairs = zip(map(_read, spaces.action.leaves, action), spaces.no_action, strict=True)
            state += tuple(part - none for part, none in pairs)
        return action, state

    def _noise(self, batch_size: tf.Tensor) -> Any:
        if self._exploration:
            seed = tf.random.uniform([2], maxval=2**30, dtype=tf.int32)
            return self._policy.noise(seed, [batch_size], self._exploration)
        with tf.init_scope():  # Keeps random operations out of the graph.
            example = self._policy.noise(tf.constant([0, 0]), [1], Exploration())
        return tf.nest.map_structure(lambda part: tf.zeros(part.shape, part.dtype), example)

    def _for_env(self, action: tf.Tensor) -> list[tf.Tensor]:
        """Converts the policy's flat actions, one row each, to the arrays of the action space.

        This is `ActionSpace.for_env` in TensorFlow.
        """
        space, leaves = self._spaces.action, []
        for leaf, columns in zip(space.leaves, space.columns, strict=True):
            part, dtype = tf.reshape(action[:, columns], [-1, *leaf.shape]), leaf.low.dtype
            if isinstance(leaf, Discrete):
                part = tf.cast(part, tf.int64) + leaf.low.astype(np.int64)
            else:
                if isinstance(leaf, Box) and leaf.conversion:
                    part = tf.cast(part, tf.float64) * leaf.conversion[1] + leaf.conversion[0]
                part = tf.cast(part, dtype) if dtype.kind == "f" else tf.round(part)
                low, high = (x.astype(part.dtype.as_numpy_dtype) for x in (leaf.low, leaf.high))
                part = tf.minimum(tf.maximum(part, low), high)
            leaves.append(tf.cast(part, dtype))
        return leaves


def _read(leaf: Leaf, values: tf.Tensor) -> tf.Tensor:
    """Offsets, scales and casts raw `values` of the space `leaf`, as `leaf.read` does in NumPy."""
    if isinstance(leaf, Box) and leaf.conversion:
        values = (tf.cast(values, tf.float64) - leaf.conversion[0]) / leaf.conversion[1]
    return tf.cast(values, leaf.dtype)


def _function(function: Callable[..., Any]) -> Any:
    return tf.function(function, autograph=False)


def _signature(
    function: Callable[..., Any], inputs: Sequence[tf.TensorSpec], outputs: Sequence[str]
) -> Any:
    """Traces `function` with a name for each input and output tensor, as model servers need.

    `inputs` holds the named input specs, and `outputs` the names of the flattened results. Returns
    the concrete function.
    """

    def named(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        results = map(tf.convert_to_tensor, tf.nest.flatten(function(*tensors)))
        return dict(zip(outputs, results, strict=True))

    return _function(named).get_concrete_function(*inputs)


def _own_type(leaf: Leaf) -> Any:
    return leaf.low.dtype


def _float_for_a_box(leaf: Leaf) -> Any:
    return np.float32 if isinstance(leaf, Box) and not leaf.needs_float64 else leaf.low.dtype


def _usual_type(leaf: Leaf) -> Any:
    """Returns the leaf's dtype, but float32 for floats that fit it, as TF-Agents users expect."""
    return _float_for_a_box(leaf) if leaf.low.dtype.kind == "f" else leaf.low.dtype
