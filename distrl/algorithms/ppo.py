"""Proximal Policy Optimization (Schulman et al., 2017), with the clipped objective.

It departs from the paper in these ways, besides those listed in `policy_gradient`:
- Advantages are recomputed before every epoch, except with image observations.
- Advantages are normalized over a learner's whole batch, and the divisor has a floor.
- The default optimizer is SOAP, not Adam.
"""

import numpy as np
import tensorflow as tf

from distrl.algorithms.policy_gradient import PolicyGradient, Prepared, Steps
from distrl.algorithms.settings.ppo import PPOConfig
from distrl.config.config import Config
from distrl.core.algorithm import Loss, Objective, Tensors
from distrl.core.environment import Arrays
from distrl.core.spaces import Spaces
from distrl.ops.distributions import Distribution
from distrl.ops.moments import Moments


class PPO(PolicyGradient):
    """Trains for several epochs on each batch, and clips the importance ratio."""

    settings: PPOConfig

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        settings, optimizer = self.settings, self.make_optimizer(self.model.weights)
        self.objectives = [Objective(self.loss, optimizer)]
        clip = settings.importance_ratio_clipping
        self.schedules["clip_range"] = config.schedule("clip_schedule", clip)
        self._clips = bool(settings.clip_schedule or clip)
        if settings.discount_schedule:
            self.schedules["discount"] = config.schedule("discount_schedule", None)
        wanted, usual = settings.recompute_advantages, not self.policy.encoder.images
        self.recomputes_advantages = usual if wanted is None else wanted
        # Once a task is solved, advantages are tiny and mostly estimation error. Scaled up to a
        # standard deviation of 1, they would outweigh the entropy bonus. The policy would then
        # stop exploring, and forget how to recover from mistakes.
        if settings.advantage_floor and settings.normalize_advantages:
            self.advantage_floor, self.value.memory = settings.advantage_floor, 1000
        if settings.target_kl:
            self.schedules["learning_rate"] = config.rate_schedule(decays=False)
            self._rate_factor = tf.Variable(1.0, name="rate_factor")
            optimizer.variables.append(self._rate_factor)

    def estimate(self, prepared: Prepared) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns GAE advantages and TD(lambda) value targets [T, B]. The lambdas may differ."""
        settings = self.settings
        for_policy = settings.lambda_value if settings.use_gae else 1.0
        for_value = 1.0
        if settings.use_gae and settings.use_td_lambda_return:
            for_value = for_policy if settings.value_lambda is None else settings.value_lambda
        advantage = self.advantages(prepared, for_policy)
        excess = advantage if for_value == for_policy else self.advantages(prepared, for_value)
        return advantage, prepared.value + excess

    def policy_loss(self, distribution: Distribution, steps: Steps, scheduled: Tensors) -> Loss:
        """Returns the clipped surrogate loss (Schulman et al., 2017).

            ratio = pi(a | s) / pi_old(a | s), where pi_old is the policy that acted
            L = -mean(min(ratio * advantage, clip(ratio, 1 - epsilon, 1 + epsilon) * advantage))

        Epsilon is the scheduled `clip_range`. The metric `kl` estimates KL(pi_old || pi) as
        mean(ratio - 1 - log ratio), and `clip_fraction` is the share of ratios outside the range.
        """
        log_ratio = distribution.log_prob(steps.action) - steps.old_log_prob
        # The cap is far beyond any clip range. It prevents overflow, which gives NaN gradients.
        ratio = tf.exp(tf.minimum(log_ratio, 20.0))
        limit = scheduled["clip_range"] if self._clips else float("inf")
        clipped_ratio = tf.clip_by_value(ratio, 1 - limit, 1 + limit)
        gain = tf.minimum(ratio * steps.advantage, clipped_ratio * steps.advantage)
        return -tf.reduce_mean(gain), {
            "kl": tf.reduce_mean(ratio - 1 - log_ratio),
            "clip_fraction": tf.reduce_mean(tf.cast(tf.abs(ratio - 1) > limit, tf.float32)),
        }

    def value_error(self, value: tf.Tensor, steps: Steps) -> tf.Tensor:
        """Returns each step's value loss, clipped if c = `value_clipping` is set.

            max((V - value_target)^2, (clip(V, V_old - c, V_old + c) - value_target)^2)

        V is `value`, and V_old is the estimate from which the step's advantage was computed.
        This clipping is not in the paper, but in its authors' code (Engstrom et al., 2020).
        """
        error = super().value_error(value, steps)
        if reach := self.settings.value_clipping:
            near = tf.clip_by_value(value, steps.old_value - reach, steps.old_value + reach)
            error = tf.maximum(error, super().value_error(near, steps))
        return error

    def scheduled(self, clock: int) -> dict[str, float]:
        values = super().scheduled(clock)
        if self.settings.target_kl:
            values["learning_rate"] *= float(self._rate_factor.numpy())
        return values

    def after_update(self, observations: Moments, metrics: Arrays) -> None:
        """Also adapts the learning rate to bring the metric `kl` toward `target_kl`, if set."""
        super().after_update(observations, metrics)
        if target := self.settings.target_kl:
            # KL grows about as the square of the learning rate, so the power 0.5 would reach the
            # target at once. The power 0.25 goes half of the way, on a log scale.
            change = np.clip((target / max(float(metrics["kl"]), 1e-12)) ** 0.25, 1 / 1.5, 1.5)
            factor = np.clip(float(self._rate_factor.numpy()) * change, 1e-3, 10)
            self._rate_factor.assign(np.float32(factor), read_value=False)
