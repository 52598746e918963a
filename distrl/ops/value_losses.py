"""Losses for learning values and distributions over returns."""

import tensorflow as tf


def huber(error: tf.Tensor) -> tf.Tensor:
    """Returns the Huber loss with threshold 1 (Huber, 1964), elementwise for `error` of any shape.

    huber(u) = u^2 / 2 if |u| < 1, and |u| - 1 / 2 otherwise
    """
    size = tf.abs(error)
    return tf.where(size < 1, 0.5 * tf.square(error), size - 0.5)


def project_onto_support(
    points: tf.Tensor, probabilities: tf.Tensor, support: tf.Tensor
) -> tf.Tensor:
    """Returns C51's projection of a distribution onto a support, [B, K] (Bellemare et al., 2017).

        m[i] = sum_j probabilities[j] * max(1 - |clip(points[j]) - support[i]| / spacing, 0)

    The distribution has the `probabilities` [B, N] at the `points` [B, N]. The atoms of `support`
    [K] are ascending and evenly spaced. Each point is clipped to their range, and its mass is then
    shared between the two nearest atoms.
    """
    points = tf.clip_by_value(points, support[0], support[-1])
    distance = tf.abs(points[:, None] - support[:, None]) / (support[1] - support[0])
    return tf.reduce_sum(tf.maximum(1 - distance, 0) * probabilities[:, None], axis=-1)


def quantile_loss(quantiles: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Returns the quantile Huber loss [B] of QR-DQN, with threshold 1 (Dabney et al., 2018).

        loss = sum_i mean_j |tau[i] - (u[i, j] < 0)| * huber(u[i, j])
        u[i, j] = targets[j] - quantiles[i]

    `quantiles` [B, K] are the predictions at the levels tau[i] = (i + 0.5) / K, for i from 0.
    `targets` [B, N] are equally likely samples of the target distribution.
    """
    count = quantiles.shape[-1]
    levels = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
    error = targets[:, None] - quantiles[:, :, None]
    weighted = tf.where(error < 0, 1 - levels, levels) * huber(error)
    return tf.reduce_sum(tf.reduce_mean(weighted, axis=2), axis=1)
