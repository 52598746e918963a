"""Adam (Kingma and Ba, 2015), as a few tensor operations that XLA fuses into the train step."""

import tensorflow as tf

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-5


class Adam:
    """Under a strategy every replica applies the same, already averaged, gradients to its copy."""

    def __init__(self, name: str, targets: list[tf.Variable], max_norm: float | None) -> None:
        def slots(kind: str) -> list[tf.Variable]:
            return [
                tf.Variable(tf.zeros(v.shape), name=f"{name}/{kind}/{v.name.removesuffix(':0')}")
                for v in targets
            ]

        self.targets = targets
        self._max_norm = max_norm
        self._means, self._squares = slots("mean"), slots("square")
        # Running powers of the betas, in place of a step count that could overflow.
        self._decays = tf.Variable([1.0, 1.0], name=f"{name}/decays")

    @property
    def variables(self) -> list[tf.Variable]:
        return [*self._means, *self._squares, self._decays]

    def apply(self, gradients: list[tf.Tensor], learning_rate: tf.Tensor) -> tf.Tensor:
        """Takes one step, and returns the gradients' norm before clipping."""
        norm = tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(g)) for g in gradients]))
        scale = self._max_norm / tf.maximum(norm, self._max_norm) if self._max_norm else 1.0
        decays = self._decays * [_BETA_1, _BETA_2]
        self._decays.assign(decays)
        step_size = learning_rate * tf.sqrt(1 - decays[1]) / (1 - decays[0])
        for target, gradient, mean, square in zip(
            self.targets, gradients, self._means, self._squares, strict=True
        ):
            clipped = gradient * scale
            new_mean = _BETA_1 * mean + (1 - _BETA_1) * clipped
            new_square = _BETA_2 * square + (1 - _BETA_2) * tf.square(clipped)
            mean.assign(new_mean)
            square.assign(new_square)
            target.assign_sub(step_size * new_mean / (tf.sqrt(new_square) + _EPSILON))
        return norm
