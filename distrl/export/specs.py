"""Defines TF-Agents' structures, and encodes their shapes and dtypes as `policy_specs.pbtxt`.

A SavedModel identifies a named tuple by its name and fields, so the classes here can replace
TF-Agents' own.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import struct_pb2

from distrl.core.spaces import Box, Space, in_order

FIRST, MID = 0, 1  # The step types at the start of an episode, and within one.


class TimeStep(NamedTuple):
    """Mirrors TF-Agents' `TimeStep`, the input of a policy."""

    step_type: Any
    reward: Any
    discount: Any
    observation: Any


class PolicyStep(NamedTuple):
    """Mirrors TF-Agents' `PolicyStep`, the output of a policy."""

    action: Any
    state: Any
    info: Any = ()


class Trajectory(NamedTuple):
    """Mirrors TF-Agents' `Trajectory`, the structure in which the specs file holds its specs."""

    step_type: Any
    observation: Any
    action: Any
    policy_info: Any
    next_step_type: Any
    reward: Any
    discount: Any


@dataclasses.dataclass(frozen=True)
class Bounded:
    """A tensor spec with bounds. TensorFlow has a protobuf message for it, but no public class."""

    name: str
    low: np.ndarray
    high: np.ndarray


def encode(step: TimeStep, action: Any, state: tuple[tf.TensorSpec, ...]) -> bytes:
    """Returns the content of `policy_specs.pbtxt`, given a policy's tensor specs.

    `step` describes its input, `action` its output and `state` its recurrent state, all without a
    batch dimension.
    """
    trajectory = Trajectory(
        step_type=step.step_type,
        observation=step.observation,
        action=action,
        policy_info=(),
        next_step_type=step.step_type,
        reward=step.reward,
        discount=Bounded("discount", np.zeros((), np.float32), np.ones((), np.float32)),
    )
    message = _message({"collect_data_spec": trajectory, "policy_state_spec": state})
    return text_format.MessageToString(message).encode()


def decode(text: bytes) -> tuple[Space, Space, Space]:
    """Returns the observation, action and state spaces of a specs file, without their bounds."""
    specs = _structure(text_format.Parse(text, struct_pb2.StructuredValue()))
    step = specs["collect_data_spec"]
    return Space(step["observation"]), Space(step["action"]), Space(specs["policy_state_spec"])


def _message(value: Any) -> Any:
    content: dict[str, Any]
    match value:
        case tf.TensorSpec():
            content = {"tensor_spec_value": _spec_fields(value)}
        case Bounded(name, low, high):
            spec = _spec_fields(tf.TensorSpec(low.shape, low.dtype, name))
            bounds = {"minimum": tf.make_tensor_proto(low), "maximum": tf.make_tensor_proto(high)}
            content = {"bounded_tensor_spec_value": spec | bounds}
        case Trajectory():
            pairs = [{"key": key, "value": _message(x)} for key, x in value._asdict().items()]
            content = {"named_tuple_value": {"name": "Trajectory", "values": pairs}}
        case dict():
            content = {"dict_value": {"fields": {key: _message(x) for key, x in value.items()}}}
        case _:
            content = {"tuple_value": {"values": [_message(part) for part in value]}}
    return struct_pb2.StructuredValue(**content)


def _spec_fields(spec: tf.TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "shape": spec.shape.as_proto(), "dtype": spec.dtype.as_datatype_enum}


def _structure(message: Any) -> Any:
    """Converts a `StructuredValue` to dicts and tuples of leaves. Named tuples become dicts."""
    match kind := message.WhichOneof("kind"):
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            spec = getattr(message, kind)
            zeros = np.zeros(tf.TensorShape(spec.shape), tf.as_dtype(spec.dtype).as_numpy_dtype)
            return Box(zeros, zeros)
        case "named_tuple_value":
            return {pair.key: _structure(pair.value) for pair in message.named_tuple_value.values}
        case "dict_value":
            return {key: _structure(x) for key, x in sorted(message.dict_value.fields.items())}
        case "tuple_value":
            return tuple(map(_structure, message.tuple_value.values))
    raise ValueError(f"Its specs hold {kind or 'nothing'}, where a spec belongs.")


def with_text_keys(value: Any) -> Any:
    """Returns `value` with every dict key as a string, which a SavedModel requires."""
    if isinstance(value, dict):
        names = _as_text(value)
        return {names[key]: with_text_keys(part) for key, part in value.items()}
    return tuple(map(with_text_keys, value)) if type(value) is tuple else value


def leaves_of(space: Space, value: Any) -> list[Any]:
    """Returns the arrays in `value`, in the order of `space.leaves`.

    `value` has the structure of `space`, but with the string keys that `with_text_keys` gives.
    """
    numbers = tf.nest.flatten(with_text_keys(space.unflatten(range(len(space.leaves)))))
    by_number = dict(zip(numbers, tf.nest.flatten(value), strict=True))
    return [by_number[number] for number in range(len(numbers))]


def with_own_keys(stored: Space, outline: str | None) -> Space:
    """Returns the space `stored`, whose dict keys are strings, with the environment's own keys.

    `outline` is the original space's `Space.outline`. With None, `stored` is returned unchanged.
    """
    if outline is None:
        return stored
    shaped = Space.from_outline(outline, stored.leaves)
    return Space.from_outline(outline, leaves_of(shaped, stored.structure))


def _as_text(keys: Iterable[Any]) -> dict[Any, str]:
    """Maps each key to a unique string. On a clash, as of 0 with "0", it appends underscores."""
    names = {key: key for key in keys if isinstance(key, str)}
    for key in in_order(key for key in keys if not isinstance(key, str)):
        name = str(key)
        while name in names.values():
            name += "_"
        names[key] = name
    return names
