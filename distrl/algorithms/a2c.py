"""The plain policy gradient with a learned baseline.

With Monte Carlo returns this is `pg` (REINFORCE; Williams, 1992). With bootstrapped returns it is
`a2c`, the synchronous form of A3C (Mnih et al., 2016).

Its defaults depart from the papers in these ways, besides those listed in `policy_gradient`:
- The optimizer is Adam.
- Advantages are normalized, and `a2c` estimates them by GAE.
- The value network is updated several times for each update of the policy.
"""

import tensorflow as tf

from distrl.algorithms.policy_gradient import PolicyGradient, Prepared, Samples
from distrl.algorithms.settings.a2c import A2CConfig
from distrl.config.config import Config
from distrl.core.algorithm import Loss, Objective, Tensors
from distrl.core.spaces import Spaces
from distrl.ops.returns import Outcomes, n_step_returns


class A2C(PolicyGradient):
    """Minimizes `PolicyGradient.loss`, with one optimizer or one each for policy and value."""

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
        """Returns the advantages G - V(s) and the value targets G, both [T, B].

        G is the n-step, Monte Carlo or TD(lambda) return, as --advantage chooses.
        """
        settings, (batch, _, value, final_value) = self.settings, prepared
        if settings.advantage == "n_step":
            outcomes = Outcomes.of(batch)
            returns = n_step_returns(outcomes, float(settings.discount_factor), settings.n_step)
            bootstrap = returns.at_last(outcomes.following(value, final_value))
            advantage = returns.reward + returns.discount * bootstrap - value
        elif settings.advantage == "monte_carlo":
            # `EpisodeBuffer` has added the rest of the episode's return to the last reward.
            advantage = self.advantages(prepared, 1.0)
        else:  # GAE is the TD(lambda) return minus the value.
            advantage = self.advantages(prepared, settings.lambda_value)
        return advantage, value + advantage

    def _policy_part(self, samples: Samples, scheduled: Tensors) -> Loss:
        """Returns the policy optimizer's loss: policy_loss - entropy_weight * entropy."""
        parts = self.loss(samples, scheduled)[1]
        bonus = scheduled["entropy_weight"] * parts["entropy"]
        return parts["policy_loss"] - bonus, {"entropy": parts["entropy"]}

    def _value_part(self, samples: Samples, scheduled: Tensors) -> Loss:
        """Returns the value optimizer's loss: mean((V(s) - G)^2), for the value targets G."""
        return self.loss(samples, scheduled)[1]["value_loss"], {}
