"""The settings and defaults of `sac`."""

import dataclasses

from distrl.algorithms.settings.q_learning import (
    CRITIC_DEFAULTS,
    NO_MEMORY_OR_SHARING,
    QConfig,
)
from distrl.config.algorithm_spec import AlgorithmSpec
from distrl.config.settings import setting


@dataclasses.dataclass(frozen=True)
class SACConfig(QConfig):
    """The settings that `algorithms.sac.SAC` reads."""

    initial_temperature: float = setting(
        0.2,
        "Initial weight (alpha) of the entropy bonus, which is then learned.",
        above=0,
        fixed=True,
    )
    target_entropy: float | None = setting(
        None,
        "Policy entropy, in nats, that SAC tunes its temperature to reach. Unset: minus the "
        "number of action dimensions.",
    )
    actor_update_period: int = setting(
        1,
        "Gradient steps of the critics for each gradient step of the policy network.",
        at_least=1,
        at_most=8,
    )

    @property
    def actor_period(self) -> int:
        return self.actor_update_period


SAC_SPEC = AlgorithmSpec(
    "sac", "distrl.algorithms.sac:SAC", SACConfig, CRITIC_DEFAULTS, without=NO_MEMORY_OR_SHARING
)
