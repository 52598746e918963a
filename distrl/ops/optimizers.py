"""Optimizers, as a few tensor operations that XLA fuses into the train step."""

import abc

import tensorflow as tf

from distrl.ops.variables import update

_EPSILON = 1e-5


class Optimizer(abc.ABC):
    """Under a strategy every replica applies the same, already averaged, gradients to its copy."""

    slot_names: tuple[str, ...] = ()  # What it remembers for each target.
    weight_decay = 0.0
    refresh_period = 0  # Updates between calls of `refresh`, if it has one.

    def __init__(self, name: str, targets: list[tf.Variable], max_norm: float | None) -> None:
        self._name, self.targets, self._max_norm = name, targets, max_norm
        self.variables: list[tf.Variable] = []
        self._slots = [
            [self._slot(kind, target, tf.zeros(target.shape)) for kind in self.slot_names]
            for target in targets
        ]

    def apply(self, gradients: list[tf.Tensor], learning_rate: tf.Tensor) -> tf.Tensor:
        """Takes one step, and returns the gradients' norm before clipping."""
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
        """Work that is too slow for every step. It runs between updates, and without XLA."""

    def _slot(self, kind: str, target: tf.Variable, value: tf.Tensor) -> tf.Variable:
        name = f"{self._name}/{kind}/{target.name.removesuffix(':0')}"
        self.variables.append(tf.Variable(value, name=name))
        return self.variables[-1]

    def _step_size(self, learning_rate: tf.Tensor) -> tf.Tensor:
        return learning_rate

    @abc.abstractmethod
    def _direction(self, gradient: tf.Tensor, *slots: tf.Variable) -> tf.Tensor: ...


class Adam(Optimizer):
    """Kingma and Ba, 2015."""

    slot_names = ("mean", "square")
    betas = (0.9, 0.999)

    def __init__(self, name: str, targets: list[tf.Variable], max_norm: float | None) -> None:
        super().__init__(name, targets, max_norm)
        # Running powers of the betas, in place of a step count that could overflow.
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
    """Loshchilov and Hutter, 2019. Biases and other vectors do not decay."""

    weight_decay = 0.01


class SOAP(Adam):
    """Adam in the eigenbases of a kernel's gradient covariances (Vyas et al., 2024).

    Correlated inputs and outputs then no longer slow one another down. Other variables, and kernels
    too wide for the extra products to pay, get plain Adam.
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
        """Finds the bases anew, and carries Adam's moments over into them."""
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
    slot_names = ("square",)

    def _direction(self, gradient: tf.Tensor, *slots: tf.Variable) -> tf.Tensor:
        return gradient / (tf.sqrt(_average(slots[0], tf.square(gradient), 0.99)) + _EPSILON)


class SGD(Optimizer):
    def _direction(self, gradient: tf.Tensor, *slots: tf.Variable) -> tf.Tensor:
        return gradient


class Momentum(Optimizer):
    slot_names = ("velocity",)

    def _direction(self, gradient: tf.Tensor, *slots: tf.Variable) -> tf.Tensor:
        update(slots[0], 0.9 * slots[0] + gradient)
        return slots[0].read_value()


OPTIMIZERS = {kind.__name__.lower(): kind for kind in (Adam, AdamW, SOAP, RMSprop, SGD, Momentum)}


def _turn(covariance: tf.Variable, basis: tf.Variable) -> tf.Tensor:
    """Sets `basis` to the eigenvectors. Returns the rotation from old coordinates to new."""
    finite = tf.where(tf.math.is_finite(covariance), covariance, 0)  # The trainer reports a NaN.
    old, (_, new) = basis.read_value(), tf.linalg.eigh(finite)
    basis.assign(new)
    return tf.matmul(new, old, transpose_a=True)


def _average(slot: tf.Variable, value: tf.Tensor, decay: float) -> tf.Tensor:
    update(slot, decay * slot + (1 - decay) * value)
    return slot.read_value()
