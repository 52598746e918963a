"""Defines the settings of the environment."""

import copy
import dataclasses
from typing import Any

from distrl.config import settings
from distrl.config.settings import setting


@dataclasses.dataclass(frozen=True)
class EnvConfig:
    """Which environment to create, and how its episodes and rewards are limited."""

    env_name: str = setting(
        "HalfCheetah-v5",
        "The environment: a gymnasium id, module:Name-v0 to import the module that registers the "
        "id, or module:function for a function that creates the environment.",
        fixed=True,
    )
    env_kwargs: dict[str, Any] | None = setting(
        None, "Keyword arguments for creating the environment, as a JSON object.", fixed=True
    )
    eval_env_kwargs: dict[str, Any] | None = setting(
        None,
        "Environment arguments that override --env_kwargs in evaluation, as a JSON object.",
        fixed=True,
        rare=True,
    )
    max_episode_steps: int | None = setting(
        None,
        "Env steps after which an episode is truncated. Unset: the environment's own time limit.",
        at_least=1,
        fixed=True,
    )
    soft_horizon: int | None = setting(
        None,
        "Env steps after which a training episode counts as truncated, although the environment "
        "is not reset. Unset: no such limit.",
        at_least=1,
        fixed=True,
        rare=True,
    )
    reward_clip: float | None = setting(
        None,
        "Clip rewards to plus or minus this value for training. 0 turns clipping off. Unset: 1 "
        "for Atari, otherwise off.",
        at_least=0,
        fixed=True,
        rare=True,
    )

    def __post_init__(self) -> None:
        settings.check(self)

    def for_evaluation(self) -> "EnvConfig":
        """Returns a copy in which `eval_env_kwargs` are merged into `env_kwargs`."""
        kwargs = (self.env_kwargs or {}) | (self.eval_env_kwargs or {})
        return copy.replace(self, env_kwargs=kwargs or None)
