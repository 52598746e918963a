"""Freezes an exported policy into one plain graph, and checks converted models against it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from distrl.core.spaces import Space
from distrl.errors import FatalError
from distrl.export import saved, specs
from distrl.export.specs import MID, TimeStep

type Arrays = dict[str, np.ndarray]

CHECKED_STEPS = 100
_EPISODE_STEPS = 50
_TOLERANCE = 1e-3  # Relative to an output's largest magnitude, or to 1 if that is larger.
_TIES = 2  # The number of steps at which rounding may change a discrete action.
# Replacements for the dtypes that small runtimes have few operations for.
_STAND_INS = dict.fromkeys([tf.float16, tf.float64], tf.float32) | dict.fromkeys(
    [tf.int8, tf.uint8, tf.int16, tf.uint16, tf.uint32], tf.int32
)


class Portable:
    """An exported policy as a function of named tensors, with its variables made constants.

    `inputs` and `outputs` hold the specs [B, ...] of `function` by name. To start an episode, pass
    zeros as the state and the reward.
    """

    def __init__(self, policy: saved.LoadedPolicy, batch_size: int | None) -> None:
        """Freezes `policy`. If `batch_size` is None, the function accepts any batch size."""
        if precise := policy.description.get("needs_float64"):
            raise FatalError(
                f"{precise[0]} varies too little beside its size for float32, which converted "
                "models compute in. Centre it in the environment, or use distrl.load_policy."
            )
        self._policy, self._batch_size = policy, batch_size
        self._observation = self._specs(policy.observation, "observation")
        self._state = self._specs(policy.state, "state")
        reward = (
            {"reward": tf.TensorSpec([batch_size], name="reward")} if policy.uses_reward else {}
        )
        self.inputs = self._observation | reward | self._state
        self.outputs = self._specs(policy.action, "action") | self._specs(
            policy.state, "next_state"
        )
        self.function = self._freeze()

    def check(self, converted: Callable[[Arrays], Arrays]) -> float:
        """Runs the TFLite or ONNX model `converted` and the SavedModel on the same random inputs.

        Returns the largest relative difference of their outputs. Raises `FatalError` if one exceeds
        the tolerance.
        """
        policy, rng = self._policy, np.random.default_rng(0)
        worst, ties = 0.0, 0
        for step in range(CHECKED_STEPS):
            first = np.array([step % _EPISODE_STEPS == 0])
            if first[0]:
                state = policy.initial_state(1)
            observation, reward = list(self._plausible(rng)), rng.normal(size=1) * ~first
            given = [*observation, *[reward] * policy.uses_reward, *state]
            found = converted(
                {
                    name: part.astype(spec.dtype.as_numpy_dtype)
                    for (name, spec), part in zip(self.inputs.items(), given, strict=True)
                }
            )
            action, state = policy.step(observation, reward, first, state)
            tied = False
            for name, expected in zip(self.outputs, (*action, *state), strict=True):
                difference = _difference(found[name], expected)
                if expected.dtype.kind != "f" and 0 < difference < np.inf and ties < _TIES:
                    tied = True
                elif difference <= _TOLERANCE:
                    worst = max(worst, difference)
                else:
                    raise FatalError(
                        f"The converted model differs from the SavedModel: {name} is off by "
                        f"{difference:.2g} at step {step}. Nothing was written."
                    )
            ties += tied
        return worst

    def _specs(self, space: Space, root: str) -> dict[str, tf.TensorSpec]:
        named: dict[str, tf.TensorSpec] = {}
        for leaf, name in zip(space.leaves, saved.identifiers(space, root), strict=True):
            shape, dtype = [self._batch_size, *leaf.shape], tf.as_dtype(leaf.low.dtype)
            dtype = dtype if dtype == tf.uint8 else _stand_in(dtype)  # Images stay uint8.
            named[name] = tf.TensorSpec(shape, dtype, name)
        return named

    def _freeze(self) -> Any:
        policy = self._policy
        with saved.unpacked(policy.files) as path:
            model = tf.saved_model.load(path)
        leaves, count = (*policy.observation.leaves, *policy.state.leaves), len(self._observation)

        def act(*tensors: tf.Tensor) -> list[tf.Tensor]:
            given = dict(zip(self.inputs, tensors, strict=True))
            zeros = tf.zeros(tf.shape(tensors[0])[:1])
            reward = given.pop("reward", zeros)
            parts = [tf.cast(x, y.low.dtype) for x, y in zip(given.values(), leaves, strict=True)]
            observation = specs.with_text_keys(policy.observation.unflatten(parts[:count]))
            step = TimeStep(tf.cast(zeros, tf.int32) + MID, reward, zeros, observation)
            action, state, _ = model.action(step, tuple(parts[count:]))
            return [*specs.leaves_of(policy.action, action), *state]

        traced = tf.function(act, autograph=False).get_concrete_function(*self.inputs.values())
        frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
        graph = frozen.graph.as_graph_def()
        _drop_side_effects(graph)
        _use_stand_in_types(graph)
        ends = [x.op.name for x in (*frozen.inputs, *frozen.outputs)]
        graph = tf.compat.v1.graph_util.extract_sub_graph(graph, ends)

        def named(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            input_map = {
                old.name: tf.cast(new, _stand_in(new.dtype))
                for old, new in zip(frozen.inputs, tensors, strict=True)
            }
            outputs = tf.graph_util.import_graph_def(
                graph, input_map, [x.name for x in frozen.outputs]
            )
            pairs = zip(self.outputs.items(), outputs, strict=True)
            return {name: tf.cast(output, spec.dtype) for (name, spec), output in pairs}

        return tf.function(named, input_signature=list(self.inputs.values()), autograph=False)

    def _plausible(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yields each array of one random observation, with a batch dimension of 1.

        Arrays that the policy normalizes follow the mean and spread seen in training. Others are
        uniform in their range.
        """
        description, leaves = self._policy.description, self._policy.observation.leaves
        mean, scale = (self._policy.variables.get(f"normalizer/{x}", ()) for x in ("mean", "scale"))
        start = 0
        for leaf, bounds in zip(leaves, description.get("ranges", [None]), strict=True):
            if bounds is None:
                columns = slice(start, start := start + leaf.size)
                values = rng.normal(mean[columns], 1 / np.where(scale[columns], scale[columns], 1))
            elif leaf.low.dtype.kind == "f":
                values = rng.uniform(bounds[0], bounds[1], leaf.size)
            else:
                values = rng.integers(bounds[0], bounds[1], leaf.size, endpoint=True)
            yield values.astype(leaf.low.dtype).reshape(1, *leaf.shape)


def _drop_side_effects(graph: Any) -> None:
    """Removes assertions, and the unused noise that the first release's greedy policies draw."""
    zero = graph.node.add(name="no_noise", op="Const")
    zero.attr["dtype"].type = tf.float32.as_datatype_enum
    zero.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(0.0))
    for node in graph.node:
        node.input[:] = [name for name in node.input if not name.startswith("^")]
        if node.op in ("StatelessRandomNormalV2", "StatelessRandomUniformV2"):
            node.op, node.input[1:] = "BroadcastTo", []
            node.input.insert(0, zero.name)
            node.attr.clear()
            node.attr["T"].type = tf.float32.as_datatype_enum


def _stand_in(dtype: tf.DType) -> tf.DType:
    return _STAND_INS.get(dtype, dtype)


def _use_stand_in_types(graph: Any) -> None:
    numbers = {old.as_datatype_enum: new for old, new in _STAND_INS.items()}
    for attribute in (each for node in graph.node for each in node.attr.values()):
        if new := numbers.get(attribute.type):
            attribute.type = new.as_datatype_enum
        elif new := numbers.get(attribute.tensor.dtype):
            values = tf.make_ndarray(attribute.tensor).astype(float).clip(new.min, new.max)
            attribute.tensor.CopyFrom(tf.make_tensor_proto(values.astype(new.as_numpy_dtype)))


def _difference(found: np.ndarray, expected: np.ndarray) -> float:
    if found.shape != expected.shape:
        return np.inf
    found, exact = found.astype(float), expected.astype(float)
    size = np.abs(exact).max(initial=1) if expected.dtype.kind == "f" else 1
    return float(np.abs(found - exact).max(initial=0) / size)
