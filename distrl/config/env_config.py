"""The settings that say what is learned."""

import copy
import dataclasses
from typing import Any

from distrl.config import settings
from distrl.config.settings import setting


@dataclasses.dataclass(frozen=True)
class EnvConfig:
    env_name: str = setting(
        "HalfCheetah-v5", "A gymnasium id, module:Name-v0 or module:factory.", fixed=True
    )
    env_kwargs: dict[str, Any] | None = setting(None, "Its arguments, as JSON.", fixed=True)
    eval_env_kwargs: dict[str, Any] | None = setting(
        None, "Arguments that differ in evaluation, as JSON.", fixed=True, rare=True
    )
    max_episode_steps: int | None = setting(
        None, "Time limit, in place of the environment's own.", at_least=1, fixed=True
    )
    soft_horizon: int | None = setting(
        None, "Steps after which a return is cut, with no reset.", at_least=1, fixed=True, rare=True
    )
    reward_clip: float | None = setting(
        None,
        "Largest reward trained on; 0 is off. Unset: 1 for Atari.",
        at_least=0,
        fixed=True,
        rare=True,
    )

    def __post_init__(self) -> None:
        settings.check(self)

    def for_evaluation(self) -> "EnvConfig":
        kwargs = (self.env_kwargs or {}) | (self.eval_env_kwargs or {})
        return copy.replace(self, env_kwargs=kwargs or None)
