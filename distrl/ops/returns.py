"""Returns and advantages over sequences that may hold several episodes."""

import tensorflow as tf


def generalized_advantages(
    *,
    reward: tf.Tensor,
    value: tf.Tensor,
    final_value: tf.Tensor,
    terminated: tf.Tensor,
    truncated: tf.Tensor,
    discount: float,
    lambda_value: float,
) -> tf.Tensor:
    """GAE (Schulman et al., 2016): A[t] = delta[t] + discount * lambda * A[t + 1].

    The sum stops at every episode end. A truncated episode, and the sequence's last step,
    bootstrap from `final_value`; a terminated episode does not, even if it is truncated too.
    Adding `value` gives the TD(lambda) return, which for lambda 1 is the discounted return.

    Args:
        reward: [T, B], for the action at step t.
        value: [T, B], of the observation before step t.
        final_value: [T, B], of the observation after step t. Read only where step t ends an
            episode or the sequence.
        terminated: [T, B], whether step t ended its episode for good.
        truncated: [T, B], whether the episode was cut after step t.
        discount: per step.
        lambda_value: 0 gives one-step errors, 1 the discounted return minus the value.

    Returns:
        The advantages, [T, B].
    """
    reward.shape.assert_has_rank(2)
    ended = terminated | truncated
    next_value = tf.where(ended, final_value, tf.concat([value[1:], final_value[-1:]], axis=0))
    delta = reward + tf.where(terminated, 0.0, discount * next_value) - value
    decay = tf.where(ended, 0.0, discount * lambda_value)
    return tf.scan(
        lambda later, step: step[0] + step[1] * later,
        (delta, decay),
        initializer=tf.zeros_like(delta[0]),
        reverse=True,
    )
