"""Returns and advantages over sequences that may hold several episodes.

Every array is [T, B]. `reward` is for the action at step t, `value` is of the observation before
it, and `final_value` of the one after it. That is read only where step t ends an episode or the
sequence. A truncated episode, and the sequence's last step, bootstrap from it; a terminated
episode does not, even if it is truncated too.
"""

from typing import Any, NamedTuple, Self

import tensorflow as tf


class Outcomes(NamedTuple):
    reward: tf.Tensor
    terminated: tf.Tensor  # Whether step t ended its episode for good.
    truncated: tf.Tensor  # Whether the episode was cut after step t.

    @classmethod
    def of(cls, batch: Any) -> Self:
        return cls(batch.reward, batch.terminated, batch.truncated)

    @property
    def ended(self) -> tf.Tensor:
        return self.terminated | self.truncated

    def following(self, now: tf.Tensor, final: tf.Tensor) -> tf.Tensor:
        """What is `now` [T, B, ...] before each step, as it is after it."""
        ended = tf.reshape(self.ended, [*self.reward.shape, *[1] * (len(now.shape) - 2)])
        return tf.where(ended, final, tf.concat([now[1:], final[-1:]], axis=0))


def generalized_advantages(
    outcomes: Outcomes,
    value: tf.Tensor,
    final_value: tf.Tensor,
    discount: float | tf.Tensor,
    lambda_value: float,
) -> tf.Tensor:
    """GAE (Schulman et al., 2016): A[t] = delta[t] + discount * lambda * A[t + 1].

    Adding `value` gives the TD(lambda) return, which for lambda 1 is the discounted return.
    """
    delta = _errors(outcomes, value, final_value, discount)
    return _accumulated(delta, tf.where(outcomes.ended, 0.0, discount * lambda_value))


def vtrace(
    outcomes: Outcomes,
    value: tf.Tensor,
    final_value: tf.Tensor,
    discount: float,
    rho: tf.Tensor,
    trace: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """V-trace (Espeholt et al., 2018): the policy gradient's advantages, and the value targets.

    v[t] - V[t] = rho[t] * delta[t] + discount * trace[t] * (v[t + 1] - V[t + 1]), where `rho` and
    `trace` are the importance ratios, each clipped at its own limit.
    """
    delta = _errors(outcomes, value, final_value, discount)
    carried = tf.where(outcomes.ended, 0.0, discount)
    correction = _accumulated(rho * delta, carried * trace)
    return rho * (delta + carried * _shifted(correction)), value + correction


class NStep(NamedTuple):
    """The return from step t is `reward` + `discount` * the value that follows step `last`."""

    reward: tf.Tensor
    discount: tf.Tensor  # 0 if the episode terminated on the way.
    last: tf.Tensor  # Numbered over the flattened [T x B].

    def at_last(self, steps: tf.Tensor) -> tf.Tensor:
        """From [T, B, ...], for each step what its `last` has."""
        return tf.gather(tf.reshape(steps, [-1, *steps.shape[2:]]), self.last)


def n_step_returns(outcomes: Outcomes, discount: float, n: int) -> NStep:
    """Each covers n steps, or fewer where the episode or the sequence ends sooner."""
    length, width = outcomes.reward.shape
    carried = tf.where(outcomes.terminated, 0.0, discount)
    goes_on = ~outcomes.ended & (tf.range(length) < length - 1)[:, None]
    one = NStep(outcomes.reward, carried, tf.reshape(tf.range(length * width), [length, width]))

    def one_longer(shorter: NStep) -> tuple[NStep]:
        reward, discount, last = (_shifted(part) for part in shorter)
        longer = (one.reward + one.discount * reward, one.discount * discount, last)
        return (NStep(*(tf.where(goes_on, *pair) for pair in zip(longer, one, strict=True))),)

    # Written out step by step, the sums would take XLA exponential time to compile.
    return tf.while_loop(lambda _: True, one_longer, (one,), maximum_iterations=min(n, length) - 1)[
        0
    ]


def _errors(
    outcomes: Outcomes, value: tf.Tensor, final_value: tf.Tensor, discount: float | tf.Tensor
) -> tf.Tensor:
    outcomes.reward.shape.assert_has_rank(2)
    next_value = outcomes.following(value, final_value)
    return outcomes.reward + tf.where(outcomes.terminated, 0.0, discount * next_value) - value


def _accumulated(terms: tf.Tensor, decay: tf.Tensor) -> tf.Tensor:
    """S[t] = terms[t] + decay[t] * S[t + 1]."""
    return tf.scan(
        lambda later, step: step[0] + step[1] * later,
        (terms, decay),
        initializer=tf.zeros_like(terms[0]),
        reverse=True,
    )


def _shifted(steps: tf.Tensor) -> tf.Tensor:
    """What each step has one step later, and zero past the end."""
    return tf.concat([steps[1:], tf.zeros_like(steps[:1])], axis=0)
