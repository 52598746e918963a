"""The settings and defaults of `ddpg`, `td3` and `apex_ddpg`."""

import dataclasses

from distrl.algorithms.settings.q_learning import (
    APEX_DEFAULTS,
    CRITIC_DEFAULTS,
    NO_MEMORY_OR_SHARING,
    QConfig,
)
from distrl.config.algorithm_spec import AlgorithmSpec
from distrl.config.settings import setting


@dataclasses.dataclass(frozen=True)
class DDPGConfig(QConfig):
    """The settings that `algorithms.ddpg.DDPG` reads."""

    exploration_noise: str = setting(
        "ou",
        "Noise added to actions for exploration: gaussian, or ou for an Ornstein-Uhlenbeck "
        "process.",
        choices=("gaussian", "ou"),
        fixed=True,
    )
    noise_schedule: str = setting(
        "linear(0.3, 0.1, 100000)",
        "Standard deviation of the exploration noise, as a fraction of half the action range. It "
        "is a schedule over env steps. Syntax: docs/networks.md#schedules.",
    )


@dataclasses.dataclass(frozen=True)
class TD3Config(DDPGConfig):
    """The settings that `algorithms.td3.TD3` reads."""

    actor_update_period: int = setting(
        2,
        "Gradient steps of the critics for each gradient step of the policy network.",
        at_least=1,
        at_most=8,
    )
    target_policy_noise: float = setting(
        0.2,
        "Standard deviation of the noise added to the next action in the critics' target, as a "
        "fraction of half the action range.",
        at_least=0,
    )
    target_policy_noise_clip: float = setting(
        0.5,
        "Largest absolute value of the noise that --target_policy_noise adds, as a fraction of "
        "half the action range.",
        at_least=0,
        rare=True,
    )

    @property
    def actor_period(self) -> int:
        return self.actor_update_period


DDPG_SPEC = AlgorithmSpec(
    "ddpg", "distrl.algorithms.ddpg:DDPG", DDPGConfig, CRITIC_DEFAULTS, without=NO_MEMORY_OR_SHARING
)
TD3_SPEC = DDPG_SPEC.derive(
    "td3", "distrl.algorithms.td3:TD3", TD3Config, exploration_noise="gaussian"
)
APEX_DDPG_SPEC = DDPG_SPEC.derive(
    "apex_ddpg",
    "distrl.algorithms.apex:ApexDDPG",
    without=("noise_schedule",),
    exploration_noise="gaussian",
    **APEX_DEFAULTS,
)
