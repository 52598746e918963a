"""The settings of all algorithms that learn from a replay buffer."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from distrl.config.config import Config
from distrl.config.data_spec import DataSpec
from distrl.config.learning_config import (
    LearningConfig,
)
from distrl.config.settings import setting

REPLAY_DEFAULTS: dict[str, Any] = {
    "num_envs": 16,
    "collect_sequence_length": 16,
    "replay_capacity": 1_000_000,
    "policy_lag": 1,
    "gradient_clipping": 10.0,
}


@dataclasses.dataclass(frozen=True)
class ReplayConfig(LearningConfig):
    """Sets how much is sampled from the replay buffer, and when sampling starts."""

    learning_rate: float = setting(1e-3, "Learning rate of all the optimizers.", above=0)
    samples_per_insert: float = setting(
        32.0, "Replay ratio: transitions sampled for training for each env step collected.", above=0
    )
    initial_collect_steps: int = setting(
        1_000, "Env steps to collect before training starts.", at_least=0
    )
    decay_learning_rate: bool = setting(
        False, "Lower the learning rate linearly to 0 by the end of the run.", rare=True
    )

    def data(self) -> DataSpec:
        return DataSpec(
            buffer="replay",
            samples_per_step=self.samples_per_insert,
            warmup_steps=self.initial_collect_steps,
        )

    def idle_settings(self, config: Config) -> Iterator[tuple[str, str]]:
        yield from super().idle_settings(config)
        if self.learning_rate_schedule:
            yield "decay_learning_rate", "--learning_rate_schedule=none"

    @property
    def rate_decays(self) -> bool:
        return self.decay_learning_rate
