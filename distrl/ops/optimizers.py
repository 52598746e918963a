"""Optimizers, written as a few tensor operations that XLA fuses into the train step.

In the equations, w is a variable, g is its gradient after clipping, lr is the learning rate, t
counts train steps from 1, and epsilon is 1e-5. Running averages start at zero.
"""

import abc

import tensorflow as tf

from distrl.ops.variables import update

_EPSILON = 1e-5


class Optimizer(abc.ABC):
    """Clips gradients by their global norm, and applies a subclass's update rule to `targets`.

        g = gradient * min(1, max_norm / global_norm)

    The clipping follows Pascanu et al. (2013), and is off if `max_norm` is None or 0. Under a
    distribution strategy, every replica applies the same, already averaged, gradients to its copy.
    """

    slot_names: tuple[str, ...] = ()  # The state variables that are kept for each target.
    weight_decay = 0.0
    refresh_period = 0  # Updates between calls of `refresh`, or 0 if none are needed.

    def __init__(self, name: str, targets: list[tf.Variable], max_norm: float | None) -> None:
        self._name, self.targets, self._max_norm = name, targets, max_norm
        self.variables: list[tf.Variable] = []
        self._slots = [
            [self._slot(kind, target, tf.zeros(target.shape)) for kind in self.slot_names]
            for target in targets
        ]

    def apply(self, gradients: list[tf.Tensor], learning_rate: tf.Tensor) -> tf.Tensor:
        """Takes one train step, and returns the gradients' global norm before clipping.

        `gradients` match `targets` in order and shape. `learning_rate` and the norm are scalars.
        """
        norm = tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(g)) for g in gradients]))
        scale = self._max_norm / tf.maximum(norm, self._max_norm) if self._max_norm else 1.0
        step_size = self._step_size(learning_rate)
        for target, gradient, slots in zip(self.targets, gradients, self._slots, strict=True):
            step = step_size * self._direction(gradient * scale, *slots)
            if self.weight_decay and target.shape.rank > 1:
                step += learning_rate * self.weight_decay * target
            update(target, target - step)
        return norm

    def refresh(self) -> None:  # noqa: B027 - Optional.
        """Does work that is too slow for every train step. Runs between updates, without XLA."""

    def _slot(self, kind: str, target: tf.Variable, value: tf.Tensor) -> tf.Variable:
        name = f"{self._name}/{kind}/{target.name.removesuffix(':0')}"
        self.variables.append(tf.Variable(value, name=name))
        return self.variables[-1]

    def _step_size(self, learning_rate: tf.Tensor) -> tf.Tensor:
        return learning_rate

    @abc.abstractmethod
    def _direction(self, gradient: tf.Tensor, *slots: tf.Variable) -> tf.Tensor: ...


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015).

        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g^2
        w -= lr * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + epsilon)

    This is the form at the end of the paper's section 2, in which epsilon is added to sqrt(v)
    before bias correction.
    """

    slot_names = ("mean", "square")
    betas = (0.9, 0.999)

    def __init__(self, name: str, targets: list[tf.Variable], max_norm: float | None) -> None:
        super().__init__(name, targets, max_norm)
        # This holds beta1^t and beta2^t, in place of a step count t that could overflow.
        self._decays = tf.Variable([1.0, 1.0], name=f"{name}/decays")
        self.variables.append(self._decays)

    def _step_size(self, learning_rate: tf.Tensor) -> tf.Tensor:
        decays = self._decays * self.betas
        self._decays.assign(decays)
        return learning_rate * tf.sqrt(1 - decays[1]) / (1 - decays[0])

    def _direction(self, gradient: tf.Tensor, *slots: tf.Variable) -> tf.Tensor:
        mean = _average(slots[0], gradient, self.betas[0])
        return mean / (tf.sqrt(_average(slots[1], tf.square(gradient), self.betas[1])) + _EPSILON)


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

        w -= adam_step + lr * weight_decay * w

    Biases and other variables with fewer than two axes do not decay.
    """

    weight_decay = 0.01


class SOAP(Adam):
    """SOAP: Adam in the eigenbases of a kernel's gradient covariances (Vyas et al., 2024).

        L = beta2 * L + (1 - beta2) * g @ g.T
        R = beta2 * R + (1 - beta2) * g.T @ g
        w -= boost * QL @ adam_step(QL.T @ g @ QR) @ QR.T

    Here g is [inputs, outputs], and QL and QR hold the eigenvectors of L and R as of the last
    `refresh`. In these bases, correlated inputs and outputs no longer slow one another's learning.
    Variables that are not matrices get plain Adam. So do kernels with a side longer than `widest`,
    for which the extra products cost more than they gain.

    Unlike in the paper, the step is scaled by `boost`, there is no weight decay, and `refresh`
    computes a full eigendecomposition and also converts Adam's second moment to the new bases.
    """

    betas = (0.9, 0.99)
    refresh_period = 4
    widest = 256
    boost = 3.0  # A rotated step of the same length changes a network's outputs less.

    def __init__(self, name: str, targets: list[tf.Variable], max_norm: float | None) -> None:
        super().__init__(name, targets, max_norm)
        for target, slots in zip(targets, self._slots, strict=True):
            if target.shape.rank == 2 and max(target.shape) <= self.widest:
                for side, width in zip(("input", "output"), target.shape, strict=True):
                    slots.append(self._slot(f"{side}_covariance", target, tf.zeros([width, width])))
                    slots.append(self._slot(f"{side}_basis", target, tf.eye(width)))

    def refresh(self) -> None:
        """Recomputes the eigenbases, and converts Adam's moments to them."""
        for mean, square, *sides in self._slots:
            if sides:
                left, right = _turn(*sides[:2]), tf.transpose(_turn(*sides[2:]))
                mean.assign(left @ mean @ right)
                square.assign(tf.square(left) @ square @ tf.square(right))

    def _direction(self, gradient: tf.Tensor, *slots: tf.Variable) -> tf.Tensor:
        if len(slots) == len(self.slot_names):
            return super()._direction(gradient, *slots)
        mean, square, inputs, left, outputs, right = slots
        _average(inputs, tf.matmul(gradient, gradient, transpose_b=True), self.betas[1])
        _average(outputs, tf.matmul(gradient, gradient, transpose_a=True), self.betas[1])
        rotated = tf.matmul(left, gradient, transpose_a=True) @ right
        step = self.boost * super()._direction(rotated, mean, square)
        return tf.matmul(left @ step, right, transpose_b=True)


class RMSprop(Optimizer):
    """RMSprop (Tieleman and Hinton, 2012), without momentum or centring.

    v = 0.99 * v + 0.01 * g^2
    w -= lr * g / (sqrt(v) + epsilon)
    """

    slot_names = ("square",)

    def _direction(self, gradient: tf.Tensor, *slots: tf.Variable) -> tf.Tensor:
        return gradient / (tf.sqrt(_average(slots[0], tf.square(gradient), 0.99)) + _EPSILON)


class SGD(Optimizer):
    """Stochastic gradient descent (Robbins and Monro, 1951): w -= lr * g."""

    def _direction(self, gradient: tf.Tensor, *slots: tf.Variable) -> tf.Tensor:
        return gradient


class Momentum(Optimizer):
    """Stochastic gradient descent with heavy-ball momentum (Polyak, 1964).

    velocity = 0.9 * velocity + g
    w -= lr * velocity
    """

    slot_names = ("velocity",)

    def _direction(self, gradient: tf.Tensor, *slots: tf.Variable) -> tf.Tensor:
        update(slots[0], 0.9 * slots[0] + gradient)
        return slots[0].read_value()


OPTIMIZERS = {kind.__name__.lower(): kind for kind in (Adam, AdamW, SOAP, RMSprop, SGD, Momentum)}


def _turn(covariance: tf.Variable, basis: tf.Variable) -> tf.Tensor:
    """Sets `basis` to the eigenvectors of `covariance`. Both are [width, width].

    Returns the rotation from coordinates in the old basis to coordinates in the new one.
    """
    finite = tf.where(tf.math.is_finite(covariance), covariance, 0)  # The trainer reports a NaN.
    old, (_, new) = basis.read_value(), tf.linalg.eigh(finite)
    basis.assign(new)
    return tf.matmul(new, old, transpose_a=True)


def _average(slot: tf.Variable, value: tf.Tensor, decay: float) -> tf.Tensor:
    """Moves the exponential moving average in `slot` toward `value`, and returns the result."""
    update(slot, decay * slot + (1 - decay) * value)
    return slot.read_value()
