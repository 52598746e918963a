"""Optimizers, as a few tensor operations that XLA fuses into the train step."""

import abc

import tensorflow as tf

from distrl.ops.variables import update

_EPSILON = 1e-5


class Optimizer(abc.ABC):
    """Under a strategy every replica applies the same, already averaged, gradients to its copy."""

    slot_names: tuple[str, ...] = ()  # What it remembers for each target.
    weight_decay = 0.0

    def __init__(self, name: str, targets: list[tf.Variable], max_norm: float | None) -> None:
        def slot(kind: str, target: tf.Variable) -> tf.Variable:
            target_name = target.name.removesuffix(":0")
            return tf.Variable(tf.zeros(target.shape), name=f"{name}/{kind}/{target_name}")

        self.targets, self._max_norm = targets, max_norm
        self._slots = [[slot(kind, target) for kind in self.slot_names] for target in targets]
        self.variables = [variable for slots in self._slots for variable in slots]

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


OPTIMIZERS = {kind.__name__.lower(): kind for kind in (Adam, AdamW, RMSprop, SGD, Momentum)}


def _average(slot: tf.Variable, value: tf.Tensor, decay: float) -> tf.Tensor:
    update(slot, decay * slot + (1 - decay) * value)
    return slot.read_value()
