"""The plain policy gradient with a learned baseline.

With Monte Carlo returns it is `pg` (Williams, 1992), and with bootstrapped ones `a2c`, the
synchronous form of Mnih et al., 2016. Departures, besides those of `policy_gradient`: by default
Adam, normalized advantages from GAE, and several updates of the value for each of the policy.
"""

import tensorflow as tf

from distrl.algorithms.policy_gradient import PolicyGradient, Prepared, Samples
from distrl.algorithms.settings.a2c import A2CConfig
from distrl.config.config import Config
from distrl.core.algorithm import Loss, Objective, Tensors
from distrl.core.spaces import Spaces
from distrl.ops.returns import Outcomes, n_step_returns


class A2C(PolicyGradient):
    settings: A2CConfig

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        settings = self.settings
        if not settings.trains_apart:
            self.objectives = [Objective(self.loss, self.make_optimizer(self.model.weights))]
            return
        for_policy = self.make_optimizer(self.policy.weights)
        for_value = self.make_optimizer(
            self.model.value_weights, "value_", settings.value_optimizer
        )
        self.objectives = [
            Objective(self._policy_part, for_policy, "policy_", epochs=settings.policy_updates),
            Objective(self._value_part, for_value, "value_", epochs=settings.value_updates),
        ]
        if settings.value_learning_rate or settings.value_learning_rate_schedule:
            self.schedules["value_learning_rate"] = config.rate_schedule("value_learning_rate")

    def estimate(self, prepared: Prepared) -> tuple[tf.Tensor, tf.Tensor]:
        settings, (batch, _, value, final_value) = self.settings, prepared
        if settings.advantage == "n_step":
            outcomes = Outcomes.of(batch)
            returns = n_step_returns(outcomes, float(settings.discount_factor), settings.n_step)
            bootstrap = returns.at_last(outcomes.following(value, final_value))
            advantage = returns.reward + returns.discount * bootstrap - value
        elif settings.advantage == "monte_carlo":  # Each sequence ends with all that was to come.
            advantage = self.advantages(prepared, 1.0)
        else:  # GAE is the TD(lambda) return less the value.
            advantage = self.advantages(prepared, settings.lambda_value)
        return advantage, value + advantage

    def _policy_part(self, samples: Samples, scheduled: Tensors) -> Loss:
        parts = self.loss(samples, scheduled)[1]
        bonus = scheduled["entropy_weight"] * parts["entropy"]
        return parts["policy_loss"] - bonus, {"entropy": parts["entropy"]}

    def _value_part(self, samples: Samples, scheduled: Tensors) -> Loss:
        return self.loss(samples, scheduled)[1]["value_loss"], {}
