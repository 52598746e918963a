"""The settings and defaults of `awr` and `sampling_awr`."""

import dataclasses

from distrl.algorithms.settings.policy_gradient import LITTLE_NOISE, ActorCriticConfig
from distrl.algorithms.settings.replay import REPLAY_DEFAULTS, ReplayConfig
from distrl.config.algorithm_spec import AlgorithmSpec
from distrl.config.settings import setting


@dataclasses.dataclass(frozen=True)
class AWRConfig(ReplayConfig, ActorCriticConfig):
    """The settings that `algorithms.awr.AWR` reads."""

    awr_temperature: float = setting(
        1.0, "Temperature T in an action's weight, exp(advantage / T). Lower is greedier.", above=0
    )
    max_weight: float = setting(
        20.0,
        "Upper limit on an action's weight in the loss, exp(advantage / awr_temperature).",
        above=0,
    )


@dataclasses.dataclass(frozen=True)
class SamplingAWRConfig(AWRConfig):
    """The settings that `algorithms.awr.SamplingAWR` reads."""

    num_action_samples: int = setting(
        8,
        "Actions drawn from the policy at each replayed step, to be weighted and imitated.",
        at_least=2,
        at_most=1024,
    )


_DEFAULTS = {"replay_capacity": 20_000, "samples_per_insert": 8.0, "entropy_regularization": 0}
AWR_SPEC = AlgorithmSpec(
    "awr", "distrl.algorithms.awr:AWR", AWRConfig, REPLAY_DEFAULTS | LITTLE_NOISE | _DEFAULTS
)
SAMPLING_AWR_SPEC = AWR_SPEC.derive(
    "sampling_awr", "distrl.algorithms.awr:SamplingAWR", SamplingAWRConfig
)
