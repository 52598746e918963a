"""Refuses a flag that, given the other settings, would silently do nothing."""

from collections.abc import Iterator
from typing import Any

from distrl.core.config import Config
from distrl.core.errors import FatalError
from distrl.core.learning_config import SCHEDULES, A2CConfig, PPOConfig, QConfig


def refuse(config: Config, given: dict[str, Any]) -> None:
    for name, need in _idle(config):
        if given.get(name) is not None:
            raise FatalError(f"--{name} does nothing without {need}.")
    if given.get("n_step", 1) > config.collect_sequence_length:
        raise FatalError(
            f"--n_step={given['n_step']} is longer than a sequence: "
            f"--collect_sequence_length={config.collect_sequence_length}."
        )


def _idle(config: Config) -> Iterator[tuple[str, str]]:
    learning = config.learning
    for plain, schedule in SCHEDULES.items():
        if getattr(learning, schedule, None):
            yield plain, f"--{schedule}=none"
    if learning.learning_rate_schedule:
        yield "decay_learning_rate", "--learning_rate_schedule=none"
    if not config.model.has_memory:
        for name in ("memory_size", "memory_layers", "train_sequence_length"):
            yield name, "--network=lstm or transformer"
    if config.model.network != "transformer":
        for name in ("memory_length", "attention_heads"):
            yield name, "--network=transformer"
    if isinstance(learning, A2CConfig):
        if learning.advantage != "n_step":
            yield "n_step", "--advantage=n_step"
        if learning.advantage in ("n_step", "monte_carlo"):
            yield "lambda_value", "--advantage=gae or td_lambda"
        if learning.trains_apart:
            yield "value_pred_loss_coef", "one optimizer for both policy and value"
    if isinstance(learning, PPOConfig):
        if not (learning.use_gae and learning.use_td_lambda_return):
            yield "value_lambda", "--use_gae and --use_td_lambda_return"
        if learning.advantage_floor and not learning.normalize_advantages:
            yield "advantage_floor", "--normalize_advantages"
    if isinstance(learning, QConfig) and not learning.priority_exponent:
        yield "importance_exponent", "--priority_exponent"
