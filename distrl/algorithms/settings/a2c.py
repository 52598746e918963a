"""The settings and defaults of `a2c`, `pg` and `impala`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from distrl.algorithms.settings.policy_gradient import LITTLE_NOISE, ActorCriticConfig
from distrl.config.algorithm_spec import AlgorithmSpec
from distrl.config.config import Config
from distrl.config.data_spec import DataSpec
from distrl.config.learning_config import (
    OPTIMIZER,
    require_n_step_fits,
)
from distrl.config.settings import setting


@dataclasses.dataclass(frozen=True)
class A2CConfig(ActorCriticConfig):
    """The settings that `algorithms.a2c.A2C` reads."""

    advantage: str = setting(
        "gae",
        "How advantages are estimated: monte_carlo, n_step, td_lambda or gae.",
        choices=("monte_carlo", "n_step", "td_lambda", "gae"),
        fixed=True,
    )
    n_step: int = setting(
        5,
        "With --advantage=n_step, the number of rewards that a return sums before it bootstraps "
        "from a value estimate.",
        at_least=1,
        at_most=256,
    )
    policy_updates: int = setting(1, "Passes over each batch that train the policy.", at_least=1)
    value_updates: int = setting(
        1, "Passes over each batch that train the value network.", at_least=1
    )
    value_optimizer: str | None = setting(
        None,
        "Train the value network with a separate optimizer of this kind. Unset: the same kind as "
        "--optimizer.",
        **OPTIMIZER,
    )
    value_learning_rate: float | None = setting(
        None,
        "Initial learning rate of the value network. --value_learning_rate=none uses the "
        "policy's learning rate.",
        above=0,
        rare=True,
    )
    value_learning_rate_schedule: str | None = setting(
        None,
        "Replaces --value_learning_rate with a schedule over env steps, such as 'linear(1e-3, "
        "0)'. Syntax: docs/networks.md#schedules.",
        rare=True,
        replaces="value_learning_rate",
    )

    def data(self) -> DataSpec:
        return DataSpec(buffer="episodes" if self.advantage == "monte_carlo" else "on_policy")

    def check(self, config: Config, given: dict[str, Any]) -> None:
        super().check(config, given)
        require_n_step_fits(config, given)

    def idle_settings(self, config: Config) -> Iterator[tuple[str, str]]:
        yield from super().idle_settings(config)
        if self.advantage != "n_step":
            yield "n_step", "--advantage=n_step"
        if self.advantage in ("n_step", "monte_carlo"):
            yield "lambda_value", "--advantage=gae or td_lambda"
        if self.trains_apart:
            yield "value_pred_loss_coef", "one optimizer for both policy and value"

    @property
    def trains_apart(self) -> bool:
        """Whether the policy and the value network each have an optimizer of their own."""
        own = self.value_optimizer or self.value_learning_rate or self.value_learning_rate_schedule
        return bool(own) or self.policy_updates != self.value_updates

    @property
    def epochs(self) -> int:
        return max(self.policy_updates, self.value_updates)


@dataclasses.dataclass(frozen=True)
class ImpalaConfig(A2CConfig):
    """The settings that `algorithms.impala.Impala` reads."""

    rho_clip: float = setting(
        1.0, "V-trace's rho-bar: the largest importance ratio that weighs a TD error.", above=0
    )
    trace_clip: float = setting(
        1.0,
        "V-trace's c-bar: the largest importance ratio that carries a TD error to earlier steps.",
        above=0,
    )


_DEFAULTS = LITTLE_NOISE | {
    "collect_sequence_length": 16,
    "minibatch_size": None,
    "learning_rate": 2e-3,
    "value_learning_rate": 1e-3,
    "value_updates": 8,
    "policy_save_interval": 2_000,
    "summary_interval": 40,
}
A2C_SPEC = AlgorithmSpec("a2c", "distrl.algorithms.a2c:A2C", A2CConfig, _DEFAULTS)
PG_SPEC = A2C_SPEC.derive("pg", advantage="monte_carlo", learning_rate=1e-3)
IMPALA_SPEC = A2C_SPEC.derive(
    "impala",
    "distrl.algorithms.impala:Impala",
    ImpalaConfig,
    without=("advantage", "n_step"),
    policy_lag=3,
    learning_rate=5e-4,
)
