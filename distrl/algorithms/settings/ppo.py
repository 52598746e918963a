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

    num_epochs: int = setting(5, "Passes over each batch of collected data.", at_least=1)
    importance_ratio_clipping: float = setting(
        0.2,
        "PPO's epsilon: the probability ratio is clipped to 1 ± epsilon. 0 turns clipping off.",
        at_least=0,
    )
    clip_schedule: str | None = setting(
        None,
        "Replaces --importance_ratio_clipping with a schedule over env steps, such as "
        "'linear(0.2, 0.1)'. Syntax: docs/networks.md#schedules.",
        rare=True,
        replaces="importance_ratio_clipping",
    )
    discount_schedule: str | None = setting(
        None,
        "Replaces --discount_factor with a schedule over env steps, such as 'linear(0.99, "
        "0.995)'. Syntax: docs/networks.md#schedules.",
        rare=True,
        replaces="discount_factor",
    )
    target_kl: float | None = setting(
        None,
        "Adapt the learning rate to keep the KL divergence between the old and the updated "
        "policy near this value. Unset: no adaptation.",
        above=0,
        fixed=True,
        rare=True,
    )
    recompute_advantages: bool | None = setting(
        None,
        "Estimate advantages again before every epoch. Unset: on, except with image observations.",
        rare=True,
    )
    advantage_floor: float = setting(
        0.1,
        "Normalize advantages by at least this many standard deviations of the returns, so that "
        "tiny advantages stay small. 0 turns the floor off.",
        at_least=0,
        rare=True,
    )
    use_gae: bool = setting(
        True,
        "Use generalized advantage estimation (GAE). If off, an advantage is the discounted "
        "return minus the value estimate.",
        rare=True,
    )
    use_td_lambda_return: bool = setting(
        True,
        "Fit the value network to TD(lambda) returns. If off, it is fitted to plain discounted "
        "returns.",
        rare=True,
    )
    value_lambda: float | None = setting(
        None,
        "Lambda of the TD(lambda) returns that the value network is fitted to. Unset: "
        "--lambda_value.",
        **FRACTION,
        rare=True,
    )
    value_clipping: float | None = setting(
        None,
        "Clip the value loss once a value estimate is this far from the old estimate, in standard "
        "deviations of the returns. Unset or 0: no clipping.",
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
        "Number of learner processes. Each trains on the data of its share of the environments, "
        "and they average their gradients.",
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
