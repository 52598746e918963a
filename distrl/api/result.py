"""Defines the `Result` that `distrl.train` returns."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    """A finished run: where it is, and the fields of its `result.json`."""

    root_dir: str
    policy_dir: str  # The final greedy policy, as a SavedModel.
    stopped_by: Literal["budget", "stop_at_return", "callback"] = "budget"
    iteration: int
    env_steps: int
    train_steps: int
    wall_secs: float
    env_steps_per_sec: float
    train_return: float | None = None  # None if no episode has ended.
    eval_return: float | None  # None with eval_interval=0.
    weights_sha256: str
    exactly_repeatable: bool
    not_repeatable_because: tuple[str, ...]
    platform: str
    learner_device: str = "CPU"  # Or GPU or TPU.
    shard_rounds_by_actor: Mapping[str, int] = dataclasses.field(hash=False)


def from_record(record: dict[str, Any]) -> Result:
    """Returns the `Result` with the fields in `record`. Other keys are ignored."""
    known = {field.name for field in dataclasses.fields(Result)}
    values = {name: value for name, value in record.items() if name in known}
    values["not_repeatable_because"] = tuple(values["not_repeatable_because"])
    return Result(**values)
