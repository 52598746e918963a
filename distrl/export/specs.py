"""TF-Agents' structures, and `policy_specs.pbtxt`, which tells its loader their shapes and types.

A SavedModel knows a named tuple by its name and fields, so these classes stand for TF-Agents' own.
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
    step_type: Any
    reward: Any
    discount: Any
    observation: Any


class PolicyStep(NamedTuple):
    action: Any
    state: Any
    info: Any = ()


class Trajectory(NamedTuple):
    step_type: Any
    observation: Any
    action: Any
    policy_info: Any
    next_step_type: Any
    reward: Any
    discount: Any


@dataclasses.dataclass(frozen=True)
class Bounded:
    """A spec with bounds, for which TensorFlow has a message but no public class."""

    name: str
    low: np.ndarray
    high: np.ndarray


def encode(step: TimeStep, action: Any, state: tuple[tf.TensorSpec, ...]) -> bytes:
    """The file's content, from the specs of one environment's step, action and state."""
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
    """The observation, action and state. Their leaves tell shapes and types, not bounds."""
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
    """A named tuple becomes a dict."""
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
    """Dicts and tuples as a SavedModel holds them, which is with text for every key."""
    if isinstance(value, dict):
        names = _as_text(value)
        return {names[key]: with_text_keys(part) for key, part in value.items()}
    return tuple(map(with_text_keys, value)) if type(value) is tuple else value


def leaves_of(space: Space, value: Any) -> list[Any]:
    """As `space.flatten`, for a `value` that has text for every key."""
    numbers = tf.nest.flatten(with_text_keys(space.unflatten(range(len(space.leaves)))))
    by_number = dict(zip(numbers, tf.nest.flatten(value), strict=True))
    return [by_number[number] for number in range(len(numbers))]


def with_own_keys(stored: Space, outline: str | None) -> Space:
    """A space from `decode`, with the keys that it has in the environment."""
    if outline is None:
        return stored
    shaped = Space.from_outline(outline, stored.leaves)
    return Space.from_outline(outline, leaves_of(shaped, stored.structure))


def _as_text(keys: Iterable[Any]) -> dict[Any, str]:
    """A key whose text another has, as 0 has beside "0", gets an underscore."""
    names = {key: key for key in keys if isinstance(key, str)}
    for key in in_order(key for key in keys if not isinstance(key, str)):
        name = str(key)
        while name in names.values():
            name += "_"
        names[key] = name
    return names
