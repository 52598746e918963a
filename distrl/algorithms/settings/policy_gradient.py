"""The settings of all algorithms that train a stochastic policy beside a value network."""

import dataclasses

from distrl.config.learning_config import (
    FRACTION,
    USUAL_TRAIN_LENGTH,
    LearningConfig,
)
from distrl.config.settings import setting

# The default for all but PPO. Without PPO's many updates the noise hardly shrinks, and noise that
# is clipped at the action bounds pushes the mean action off its target.
LITTLE_NOISE = {"initial_action_std": 0.3}


@dataclasses.dataclass(frozen=True)
class ActorCriticConfig(LearningConfig):
    """The settings that `algorithms.policy_gradient.PolicyGradient` reads."""

    lambda_value: float = setting(
        0.95,
        "Lambda of generalized advantage estimation (GAE) and TD(lambda) returns. A lower lambda "
        "relies more on the value network.",
        **FRACTION,
    )
    entropy_regularization: float = setting(
        0.002, "Weight of the entropy bonus in the loss.", at_least=0
    )
    entropy_schedule: str | None = setting(
        None,
        "Replaces --entropy_regularization with a schedule over env steps, such as 'linear(0.01, "
        "0)'. Syntax: docs/networks.md#schedules.",
        rare=True,
        replaces="entropy_regularization",
    )
    value_pred_loss_coef: float = setting(
        0.5, "Weight of the value network's squared error in the loss.", at_least=0, rare=True
    )
    normalize_advantages: bool = setting(
        True, "Scale each batch's advantages to mean 0 and standard deviation 1.", rare=True
    )
    initial_action_std: float | None = setting(
        None,
        "Initial standard deviation of continuous actions, as a fraction of half their range. "
        "Unset: 1.1 / sqrt(number of action dimensions).",
        above=0,
        fixed=True,
        rare=True,
    )
    train_sequence_length: int | None = setting(
        None,
        "Env steps that gradients flow back through in an LSTM or Transformer. Must divide "
        f"--collect_sequence_length. Unset: about {USUAL_TRAIN_LENGTH}.",
        at_least=1,
        rare=True,
    )

    @property
    def subsequence_length(self) -> int | None:
        return self.train_sequence_length
