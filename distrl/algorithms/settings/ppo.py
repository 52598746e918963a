"""The settings and defaults of `ppo` and `ddppo`."""

import dataclasses
from collections.abc import Iterator

from distrl.algorithms.settings.policy_gradient import ActorCriticConfig
from distrl.config.algorithm_spec import AlgorithmSpec
from distrl.config.config import Config
from distrl.config.learning_config import (
    FRACTION,
)
from distrl.config.settings import setting


@dataclasses.dataclass(frozen=True)
class PPOConfig(ActorCriticConfig):
    """The settings that `algorithms.ppo.PPO` reads."""

    num_epochs: int = setting(5, "Passes that an update makes over each batch.", at_least=1)
    importance_ratio_clipping: float = setting(
        0.2,
        "PPO's epsilon: the probability ratio is clipped to 1 ± epsilon. 0 turns clipping off.",
        at_least=0,
    )
    clip_schedule: str | None = setting(
        None,
        "Schedule that replaces --importance_ratio_clipping.",
        rare=True,
        replaces="importance_ratio_clipping",
    )
    discount_schedule: str | None = setting(
        None, "Schedule that replaces --discount_factor.", rare=True, replaces="discount_factor"
    )
    target_kl: float | None = setting(
        None,
        "Adapt the learning rate to keep each update's KL divergence near this value.",
        above=0,
        fixed=True,
        rare=True,
    )
    recompute_advantages: bool | None = setting(
        None,
        "Estimate advantages again before every epoch. By default on, except with images.",
        rare=True,
    )
    advantage_floor: float = setting(
        0.1,
        "Smallest divisor in normalizing advantages, in standard deviations of returns. "
        "Keeps tiny advantages small. 0 is off.",
        at_least=0,
        rare=True,
    )
    use_gae: bool = setting(
        True, "Estimate advantages by GAE. If off, they are the return minus the value.", rare=True
    )
    use_td_lambda_return: bool = setting(
        True, "Fit values to TD(lambda) returns, not to plain discounted returns.", rare=True
    )
    value_lambda: float | None = setting(
        None,
        "Lambda of the value network's targets. By default --lambda_value.",
        **FRACTION,
        rare=True,
    )
    value_clipping: float | None = setting(
        None,
        "How far an update may move a value, in standard deviations of returns. 0 is no limit.",
        at_least=0,
        rare=True,
    )

    def idle_settings(self, config: Config) -> Iterator[tuple[str, str]]:
        yield from super().idle_settings(config)
        if not (self.use_gae and self.use_td_lambda_return):
            yield "value_lambda", "--use_gae and --use_td_lambda_return"
        if self.advantage_floor and not self.normalize_advantages:
            yield "advantage_floor", "--normalize_advantages"

    @property
    def epochs(self) -> int:
        return self.num_epochs


@dataclasses.dataclass(frozen=True)
class DDPPOConfig(PPOConfig):
    """PPO's settings, and the number of processes that share each update."""

    num_learners: int = setting(
        2,
        "Learner processes. Each trains on its own shards, and they average their gradients.",
        at_least=1,
        at_most=64,
    )

    @property
    def learners(self) -> int:
        return self.num_learners


PPO_SPEC = AlgorithmSpec(
    "ppo",
    "distrl.algorithms.ppo:PPO",
    PPOConfig,
    {"optimizer": "soap", "initializer": "small_orthogonal", "lambda_value": 0.9},
)
DDPPO_SPEC = PPO_SPEC.derive("ddppo", settings=DDPPOConfig, minibatch_size=512)
