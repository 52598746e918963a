"""The settings of all algorithms that learn action values."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from distrl.algorithms.settings.replay import REPLAY_DEFAULTS, ReplayConfig
from distrl.config.config import Config
from distrl.config.data_spec import DataSpec
from distrl.config.learning_config import (
    FRACTION,
    require_n_step_fits,
)
from distrl.config.settings import setting

Q_DEFAULTS = REPLAY_DEFAULTS | {"activation": "relu"}
CRITIC_DEFAULTS = Q_DEFAULTS | {  # For DDPG, TD3 and SAC.
    "actor_fc_layers": (128, 128),
    "value_fc_layers": (128, 128),
    "minibatch_size": 128,
    "initial_collect_steps": 5_000,
    "gradient_clipping": None,
    "target_update_tau": 0.02,
}
APEX_DEFAULTS: dict[str, Any] = {"priority_exponent": 0.6, "envs_per_shard": 4}
# Flags that do not apply to Q-learning, which has no recurrent network and whose actor and
# critics share no layers.
NO_MEMORY_OR_SHARING = (
    "memory_size",
    "memory_layers",
    "memory_length",
    "attention_heads",
    "share_torso",
    "shared_fc_layers",
)


@dataclasses.dataclass(frozen=True)
class QConfig(ReplayConfig):
    """The settings that `algorithms.q_learning.QLearning` reads."""

    n_step: int = setting(
        3,
        "Number of rewards that a return sums before it bootstraps from a value estimate.",
        at_least=1,
        at_most=256,
    )
    target_update_tau: float = setting(
        0.005,
        "Fraction of the way that a target network moves toward the online network each time the "
        "target is updated.",
        above=0,
        at_most=1,
    )
    target_update_period: int = setting(
        1,
        "Train steps between target network updates (DDPG and TD3 count the policy's steps). "
        "Above 1, --target_update_tau defaults to 1, which copies the network.",
        at_least=1,
        rare=True,
    )
    priority_exponent: float = setting(
        0.0,
        "Alpha of prioritized replay: sequences are sampled in proportion to their mean |TD "
        "error| to this power. 0 samples uniformly.",
        **FRACTION,
        fixed=True,
    )
    importance_exponent: float = setting(
        0.4,
        "Beta of prioritized replay: 1 corrects fully for the bias of sampling by priority.",
        **FRACTION,
        rare=True,
    )

    def data(self) -> DataSpec:
        beta = self.importance_exponent if self.priority_exponent else 0.0
        return (
            super()
            .data()
            ._replace(priority_exponent=self.priority_exponent, importance_exponent=beta)
        )

    def check(self, config: Config, given: dict[str, Any]) -> None:
        super().check(config, given)
        require_n_step_fits(config, given)

    def idle_settings(self, config: Config) -> Iterator[tuple[str, str]]:
        yield from super().idle_settings(config)
        if not self.priority_exponent:
            yield "importance_exponent", "--priority_exponent"

    @classmethod
    def dependent_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"target_update_tau": 1.0} if values.get("target_update_period", 1) > 1 else {}
