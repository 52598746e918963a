"""The settings and defaults of `dqn`, `c51`, `qrdqn` and `apex_dqn`."""

import dataclasses

from distrl.algorithms.settings.q_learning import (
    APEX_DEFAULTS,
    NO_MEMORY_OR_SHARING,
    Q_DEFAULTS,
    QConfig,
)
from distrl.config.algorithm_spec import AlgorithmSpec
from distrl.config.settings import setting
from distrl.errors import FatalError


@dataclasses.dataclass(frozen=True)
class DQNConfig(QConfig):
    """The settings that `algorithms.dqn.DQN` reads."""

    double_q: bool = setting(
        True,
        "Double Q-learning: the online network picks the next action, "
        "and the target network values it.",
    )
    dueling: bool = setting(
        True,
        "Dueling network: Q is a state value plus advantages with mean 0.",
        fixed=True,
        inherited=True,
    )
    epsilon_schedule: str = setting(
        "linear(1, 0.02, 50000)",
        "Probability of taking a random action, as a schedule over env steps. Syntax: "
        "docs/networks.md#schedules.",
    )


@dataclasses.dataclass(frozen=True)
class QRDQNConfig(DQNConfig):
    """The settings that `algorithms.qrdqn.QRDQN` reads."""

    num_atoms: int = setting(
        16,
        "Atoms (C51) or quantiles (QR-DQN) that represent each action's distribution of returns.",
        at_least=2,
        at_most=1024,
        fixed=True,
        inherited=True,
    )


@dataclasses.dataclass(frozen=True)
class C51Config(QRDQNConfig):
    """The settings that `algorithms.c51.C51` reads."""

    min_q_value: float | None = setting(
        None,
        "Lowest return that C51 can represent. Unset: -100 times the root mean square of the "
        "nonzero rewards. Setting it turns reward normalization off.",
        fixed=True,
        inherited=True,
    )
    max_q_value: float | None = setting(
        None,
        "Highest return that C51 can represent. Unset: 100 times the root mean square of the "
        "nonzero rewards. Setting it turns reward normalization off.",
        fixed=True,
        inherited=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.q_range[0] >= self.q_range[1]:
            raise FatalError(f"--min_q_value must be below --max_q_value={self.q_range[1]}.")

    @property
    def q_range(self) -> tuple[float, float]:
        """The lowest and highest return on C51's grid, in the units of the training rewards."""
        low, high = self.min_q_value, self.max_q_value
        return -100.0 if low is None else low, 100.0 if high is None else high

    @property
    def scales_rewards(self) -> bool:
        """False if the user gives a range of returns, since that is in the environment's units."""
        return self.normalize_rewards and self.min_q_value is None and self.max_q_value is None


_DEFAULTS = {"minibatch_size": 64, "samples_per_insert": 16.0, "decay_learning_rate": True}
DQN_SPEC = AlgorithmSpec(
    "dqn",
    "distrl.algorithms.dqn:DQN",
    DQNConfig,
    Q_DEFAULTS | _DEFAULTS,
    without=(*NO_MEMORY_OR_SHARING, "actor_fc_layers"),
)
C51_SPEC = DQN_SPEC.derive("c51", "distrl.algorithms.c51:C51", C51Config, num_atoms=51)
QRDQN_SPEC = DQN_SPEC.derive("qrdqn", "distrl.algorithms.qrdqn:QRDQN", QRDQNConfig)
APEX_DQN_SPEC = DQN_SPEC.derive(
    "apex_dqn", "distrl.algorithms.apex:ApexDQN", without=("epsilon_schedule",), **APEX_DEFAULTS
)
