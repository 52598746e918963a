"""The algorithms' own settings. `catalog` says which algorithm has which, with what defaults."""

import dataclasses

from distrl.core import settings
from distrl.core.errors import FatalError
from distrl.core.settings import setting

USUAL_TRAIN_LENGTH = 32
# The settings that a schedule can take the place of, and its name.
SCHEDULES = {
    "learning_rate": "learning_rate_schedule",
    "value_learning_rate": "value_learning_rate_schedule",
    "entropy_regularization": "entropy_schedule",
    "discount_factor": "discount_schedule",
    "importance_ratio_clipping": "clip_schedule",
}
_FRACTION = {"at_least": 0, "at_most": 1}
_OPTIMIZERS = ("adam", "adamw", "soap", "rmsprop", "sgd", "momentum")
_OPTIMIZER = {"choices": _OPTIMIZERS, "fixed": True, "rare": True}


@dataclasses.dataclass(frozen=True)
class LearningConfig:
    learning_rate: float = setting(1e-3, "The first rate; decays linearly to 0.", above=0)
    learning_rate_schedule: str | None = setting(
        None, "In its place, such as '3e-4 * warmup(1e4)'."
    )
    optimizer: str = setting("adam", f"{', '.join(_OPTIMIZERS)}.", **_OPTIMIZER)
    minibatch_size: int | None = setting(
        256, "Steps per train step; None is the whole batch.", at_least=1
    )
    discount_factor: float = setting(0.99, "Discount per step.", **_FRACTION)
    gradient_clipping: float | None = setting(
        0.5, "Gradient norm limit; 0 is off.", at_least=0, rare=True
    )
    normalize_rewards: bool = setting(
        True, "Learn from rewards divided by their usual size.", fixed=True, rare=True
    )

    def __post_init__(self) -> None:
        settings.check(self)

    # What the shared loop needs to know. Each algorithm has its own flags for these, or none.

    @property
    def epochs(self) -> int:
        return 1

    @property
    def actor_period(self) -> int:
        return 1

    @property
    def learners(self) -> int:
        return 1

    @property
    def samples_per_step(self) -> float:
        return 1

    @property
    def piece_length(self) -> int | None:
        return None

    @property
    def whole_episodes(self) -> bool:
        return False

    @property
    def scales_rewards(self) -> bool:
        return self.normalize_rewards

    @property
    def rate_decays(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True)
class ActorCriticConfig(LearningConfig):
    lambda_value: float = setting(0.95, "Lambda of GAE and TD(lambda).", **_FRACTION)
    entropy_regularization: float = setting(0.002, "Weight of the entropy bonus.", at_least=0)
    entropy_schedule: str | None = setting(None, "A schedule in its place.", rare=True)
    value_pred_loss_coef: float = setting(0.5, "Weight of the value loss.", at_least=0, rare=True)
    normalize_advantages: bool = setting(True, "To mean 0 and spread 1 in each batch.", rare=True)
    initial_action_std: float | None = setting(
        None,
        "First noise, in half action ranges. None: 1.1/sqrt(actions).",
        above=0,
        fixed=True,
        rare=True,
    )
    train_sequence_length: int | None = setting(
        None,
        f"Steps that a memory is trained through. Unset: about {USUAL_TRAIN_LENGTH}.",
        at_least=1,
        rare=True,
    )

    @property
    def piece_length(self) -> int | None:
        return self.train_sequence_length


@dataclasses.dataclass(frozen=True)
class PPOConfig(ActorCriticConfig):
    num_epochs: int = setting(5, "Passes over each batch.", at_least=1)
    importance_ratio_clipping: float = setting(0.2, "Clip range; 0 is off.", at_least=0)
    clip_schedule: str | None = setting(None, "A schedule in its place.", rare=True)
    discount_schedule: str | None = setting(None, "In place of discount_factor.", rare=True)
    target_kl: float | None = setting(
        None, "Adapt the rate to keep updates this large.", above=0, fixed=True, rare=True
    )
    recompute_advantages: bool | None = setting(
        None, "Before every epoch. Unset: yes, but not with images.", rare=True
    )
    advantage_floor: float = setting(
        0.1, "Least divisor of advantages, in spreads of returns; 0 is off.", at_least=0, rare=True
    )
    use_gae: bool = setting(True, "Advantages by GAE, not return minus value.", rare=True)
    use_td_lambda_return: bool = setting(
        True, "With GAE, fit values to TD(lambda) returns.", rare=True
    )
    value_lambda: float | None = setting(
        None, "Their lambda. Unset: that of GAE.", **_FRACTION, rare=True
    )
    value_clipping: float | None = setting(
        None, "Clip range of normalized values; 0 is off.", at_least=0, rare=True
    )

    @property
    def epochs(self) -> int:
        return self.num_epochs


@dataclasses.dataclass(frozen=True)
class DDPPOConfig(PPOConfig):
    num_learners: int = setting(
        2, "Learner processes, each with its own shards.", at_least=1, at_most=64
    )

    @property
    def learners(self) -> int:
        return self.num_learners


@dataclasses.dataclass(frozen=True)
class A2CConfig(ActorCriticConfig):
    advantage: str = setting(
        "gae",
        "monte_carlo, n_step, td_lambda or gae.",
        choices=("monte_carlo", "n_step", "td_lambda", "gae"),
        fixed=True,
    )
    n_step: int = setting(5, "Rewards in an n-step return.", at_least=1, at_most=256)
    policy_updates: int = setting(1, "The policy's passes over each batch.", at_least=1)
    value_updates: int = setting(1, "The value network's.", at_least=1)
    value_optimizer: str | None = setting(None, "An optimizer of its own for it.", **_OPTIMIZER)
    value_learning_rate: float | None = setting(None, "Its first rate.", above=0, rare=True)
    value_learning_rate_schedule: str | None = setting(None, "A schedule in its place.", rare=True)

    @property
    def trains_apart(self) -> bool:
        """Whether policy and value each have an optimizer of their own."""
        own = self.value_optimizer or self.value_learning_rate or self.value_learning_rate_schedule
        return bool(own) or self.policy_updates != self.value_updates

    @property
    def epochs(self) -> int:
        return max(self.policy_updates, self.value_updates)

    @property
    def whole_episodes(self) -> bool:
        return self.advantage == "monte_carlo"


@dataclasses.dataclass(frozen=True)
class ImpalaConfig(A2CConfig):
    rho_clip: float = setting(1.0, "V-trace's limit on the weight of an error.", above=0)
    trace_clip: float = setting(1.0, "Its limit on what passes to earlier steps.", above=0)


@dataclasses.dataclass(frozen=True)
class ReplayConfig(LearningConfig):
    """For algorithms that learn from a table of past sequences."""

    learning_rate: float = setting(1e-3, "The optimizers' rate.", above=0)
    samples_per_insert: float = setting(32.0, "Steps trained on per step collected.", above=0)
    initial_collect_steps: int = setting(1_000, "Env steps before training starts.", at_least=0)
    decay_learning_rate: bool = setting(
        False, "Lower the rate to 0 at the end of the budget.", rare=True
    )

    @property
    def rate_decays(self) -> bool:
        return self.decay_learning_rate

    @property
    def samples_per_step(self) -> float:
        return self.samples_per_insert


@dataclasses.dataclass(frozen=True)
class AWRConfig(ReplayConfig, ActorCriticConfig):
    awr_temperature: float = setting(1.0, "The advantage that multiplies a weight by e.", above=0)
    max_weight: float = setting(20.0, "The largest weight of an action.", above=0)


@dataclasses.dataclass(frozen=True)
class SamplingAWRConfig(AWRConfig):
    num_action_samples: int = setting(8, "Actions tried at each step.", at_least=2, at_most=1024)


@dataclasses.dataclass(frozen=True)
class QConfig(ReplayConfig):
    n_step: int = setting(3, "Rewards in an n-step return.", at_least=1, at_most=256)
    target_update_tau: float = setting(
        0.005, "How far target networks move at a time.", above=0, at_most=1
    )
    target_update_period: int = setting(
        1, "Updates between those moves. Alone, it copies.", at_least=1, rare=True
    )
    priority_exponent: float = setting(
        0.0, "How much errors sway sampling; 0 is uniform.", **_FRACTION, fixed=True
    )
    importance_exponent: float = setting(
        0.4, "How much of that is corrected for.", **_FRACTION, rare=True
    )


@dataclasses.dataclass(frozen=True)
class DQNConfig(QConfig):
    double_q: bool = setting(True, "The trained network picks the next action.")
    dueling: bool = setting(True, "Q is a value plus centred advantages.", fixed=True)
    epsilon_schedule: str = setting("linear(1, 0.02, 50000)", "The chance of a random action.")


@dataclasses.dataclass(frozen=True)
class QRDQNConfig(DQNConfig):
    num_atoms: int = setting(
        16, "Points of each return distribution.", at_least=2, at_most=1024, fixed=True
    )


@dataclasses.dataclass(frozen=True)
class C51Config(QRDQNConfig):
    min_q_value: float | None = setting(
        None, "The lowest of those points. Unset: -100 usual rewards.", fixed=True
    )
    max_q_value: float | None = setting(None, "The highest. Unset: 100 of them.", fixed=True)

    @property
    def q_range(self) -> tuple[float, float]:
        low, high = self.min_q_value, self.max_q_value
        return -100.0 if low is None else low, 100.0 if high is None else high

    @property
    def scales_rewards(self) -> bool:
        """A range that the user gives is in the environment's units."""
        return self.normalize_rewards and self.min_q_value is None and self.max_q_value is None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.q_range[0] >= self.q_range[1]:
            raise FatalError(f"--min_q_value must be below --max_q_value={self.q_range[1]}.")


@dataclasses.dataclass(frozen=True)
class DDPGConfig(QConfig):
    exploration_noise: str = setting(
        "ou", "gaussian, or ou: Ornstein-Uhlenbeck.", choices=("gaussian", "ou"), fixed=True
    )
    noise_schedule: str = setting("linear(0.3, 0.1, 100000)", "Its spread, in half action ranges.")


@dataclasses.dataclass(frozen=True)
class TD3Config(DDPGConfig):
    actor_update_period: int = setting(2, "Critic updates per actor update.", at_least=1, at_most=8)
    target_policy_noise: float = setting(0.2, "Spread of the next action's noise.", at_least=0)
    target_policy_noise_clip: float = setting(0.5, "Its limit.", at_least=0, rare=True)

    @property
    def actor_period(self) -> int:
        return self.actor_update_period


@dataclasses.dataclass(frozen=True)
class SACConfig(QConfig):
    initial_temperature: float = setting(0.2, "First weight of the entropy.", above=0, fixed=True)
    target_entropy: float | None = setting(None, "What that adapts to. Unset: -actions.")
    actor_update_period: int = setting(1, "Critic updates per actor update.", at_least=1, at_most=8)

    @property
    def actor_period(self) -> int:
        return self.actor_update_period
