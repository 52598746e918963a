"""Losses of values and of distributions over returns."""

import tensorflow as tf


def huber(error: tf.Tensor) -> tf.Tensor:
    """Half the square up to 1, and straight beyond."""
    size = tf.abs(error)
    return tf.where(size < 1, 0.5 * tf.square(error), size - 0.5)


def projected(points: tf.Tensor, probabilities: tf.Tensor, support: tf.Tensor) -> tf.Tensor:
    """A distribution over `points` [B, N], moved onto the evenly spaced `support` [K]: [B, K].

    Each point's mass is shared between its two neighbours (Bellemare et al., 2017).
    """
    points = tf.clip_by_value(points, support[0], support[-1])
    distance = tf.abs(points[:, None] - support[:, None]) / (support[1] - support[0])
    return tf.reduce_sum(tf.maximum(1 - distance, 0) * probabilities[:, None], axis=-1)


def quantile_loss(quantiles: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """[B], least where `quantiles` [B, K] are those of `targets` [B, N] (Dabney et al., 2018)."""
    count = quantiles.shape[-1]
    levels = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
    error = targets[:, None] - quantiles[:, :, None]
    weighted = tf.where(error < 0, 1 - levels, levels) * huber(error)
    return tf.reduce_sum(tf.reduce_mean(weighted, axis=2), axis=1)
