"""Returns and advantages over sequences that may hold several episodes.

Tensors are [T, B], for T time steps of B environments, unless a docstring says otherwise.
`reward[t]` is the reward for the action at step t, `value[t]` is the value of the observation
before that action, and `final_value[t]` is the value of the observation after it. `final_value` is
read only where step t ends an episode or the sequence.

The equations use the one-step TD error

    delta[t] = reward[t] + discount * next_value[t] - value[t],

where next_value[t] is 0 if step t terminates its episode, even if the step is also truncated.
Otherwise it is final_value[t] at a truncation or at the last step, and value[t + 1] elsewhere.
"""

from typing import Any, NamedTuple, Self

import tensorflow as tf


class Outcomes(NamedTuple):
    """The reward and the episode-end flags of each step, all [T, B]."""

    reward: tf.Tensor
    terminated: tf.Tensor  # Whether step t reached a terminal state.
    truncated: tf.Tensor  # Whether the episode was cut short after step t, as by a time limit.

    @classmethod
    def of(cls, batch: Any) -> Self:
        """Takes the three fields from a `SequenceBatch`."""
        return cls(batch.reward, batch.terminated, batch.truncated)

    @property
    def ended(self) -> tf.Tensor:
        """Whether step t ended its episode by termination or by truncation, [T, B]."""
        return self.terminated | self.truncated

    def following(self, now: tf.Tensor, final: tf.Tensor) -> tf.Tensor:
        """Returns the value that a per-step quantity has after each step, [T, B, ...].

        `now` [T, B, ...] holds the quantity before each step. The result is `now[t + 1]`, except
        where step t ends an episode or the sequence. There it is `final[t]`, of the same shape.
        """
        ended = tf.reshape(self.ended, [*self.reward.shape, *[1] * (len(now.shape) - 2)])
        return tf.where(ended, final, tf.concat([now[1:], final[-1:]], axis=0))


def generalized_advantages(
    outcomes: Outcomes,
    value: tf.Tensor,
    final_value: tf.Tensor,
    discount: float | tf.Tensor,
    lambda_value: float,
) -> tf.Tensor:
    """Returns the advantages [T, B] of generalized advantage estimation (Schulman et al., 2016).

        A[t] = delta[t] + discount * lambda_value * A[t + 1]

    The second term is 0 where step t ends an episode or the sequence. `value` and `final_value` are
    [T, B], and `discount` is a scalar. A + `value` is the TD(lambda) return, which for lambda = 1
    is the discounted return.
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
    """Returns V-trace's policy-gradient advantages A and value targets v (Espeholt et al., 2018).

        v[t] = value[t] + rho[t] * delta[t] + discount * trace[t] * (v[t + 1] - value[t + 1])
        A[t] = rho[t] * (delta[t] + discount * (v[t + 1] - value[t + 1]))

    The difference v[t + 1] - value[t + 1] is 0 where step t ends an episode or the sequence. `rho`
    and `trace` are the paper's rho and c: the importance ratio of the action at step t, clipped by
    the caller at two separate limits. `value`, `final_value`, `rho`, `trace`, A and v are [T, B].
    """
    delta = _errors(outcomes, value, final_value, discount)
    carried = tf.where(outcomes.ended, 0.0, discount)
    correction = _accumulated(rho * delta, carried * trace)
    return rho * (delta + carried * _shifted(correction)), value + correction


class NStep(NamedTuple):
    """The parts of an n-step return, each [T, B].

    The return from step t is `reward[t]` + `discount[t]` * the value after step `last[t]`.
    """

    reward: tf.Tensor  # The discounted sum of the rewards from step t to step `last`.
    discount: tf.Tensor  # The factor on the bootstrap value. It is 0 if the episode terminated.
    last: tf.Tensor  # The last step that the return covers, as an index into [T * B].

    def at_last(self, steps: tf.Tensor) -> tf.Tensor:
        """Gathers from `steps` [T, B, ...] the entry at each step's `last`. Keeps the shape."""
        return tf.gather(tf.reshape(steps, [-1, *steps.shape[2:]]), self.last)


def n_step_returns(outcomes: Outcomes, discount: float, n: int) -> NStep:
    """Returns the parts of each step's n-step return G (Sutton and Barto, 2018, chapter 7).

        G[t] = sum(discount^k * reward[t + k] for k < m) + discount^m * next_value[t + m - 1]

    The number of steps m is n, or fewer where the episode or the sequence ends sooner. The caller
    supplies next_value, with the help of `NStep.at_last`.
    """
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
    """Returns the TD errors delta [T, B] that the module's docstring defines."""
    outcomes.reward.shape.assert_has_rank(2)
    next_value = outcomes.following(value, final_value)
    return outcomes.reward + tf.where(outcomes.terminated, 0.0, discount * next_value) - value


def _accumulated(terms: tf.Tensor, decay: tf.Tensor) -> tf.Tensor:
    """Returns S[t] = terms[t] + decay[t] * S[t + 1], with S[T] = 0. All three are [T, B]."""
    return tf.scan(
        lambda later, step: step[0] + step[1] * later,
        (terms, decay),
        initializer=tf.zeros_like(terms[0]),
        reverse=True,
    )


def _shifted(steps: tf.Tensor) -> tf.Tensor:
    """Returns `steps[t + 1]` at index t of [T, B, ...], and zeros at the last step."""
    return tf.concat([steps[1:], tf.zeros_like(steps[:1])], axis=0)
