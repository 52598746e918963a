"""The first trained part of a network: from the parts of an observation to one vector."""

import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from distrl.core.errors import FatalError
from distrl.core.importing import import_object, user_traceback
from distrl.core.spaces import Box
from distrl.networks.encoder import Encoder
from distrl.networks.layers import CNN, Initializer
from distrl.ops.variables import freeze


class DefaultTorso:
    """Gives each image a CNN, and joins their features with the other parts."""

    def __init__(self, name: str, encoder: Encoder, init: Initializer) -> None:
        shapes = [tuple(spec.shape) for spec in encoder.specs]
        self._cnns = {i: CNN(f"{name}/image_{i}", shapes[i], init) for i in encoder.images}
        self.width = sum(
            self._cnns[i].width if i in self._cnns else s[0] for i, s in enumerate(shapes)
        )
        self.variables = [variable for cnn in self._cnns.values() for variable in cnn.variables]

    def __call__(self, parts: list[tf.Tensor]) -> tf.Tensor:
        vectors = [self._cnns[i](part) if i in self._cnns else part for i, part in enumerate(parts)]
        return tf.concat(vectors, axis=1)


class KerasTorso:
    """The user's own layer, called on the observation in its own structure.

    The previous action and reward, if there are any, pass it by.
    """

    def __init__(self, name: str, encoder: Encoder, init: Initializer, path: str) -> None:
        self._encoder, flag = encoder, f"--torso={path}"
        make, numbers = import_object(path, flag), itertools.count()

        def named_in_order(create: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
            # Keras' own names repeat, and depend on what else a process has built.
            with tf.name_scope(f"{name}/"):
                return create(**arguments | {"name": str(next(numbers))})

        tf.keras.utils.set_random_seed(int(init.rng.integers(2**31)))
        try:
            with tf.variable_creator_scope(named_in_order):
                self._layer = make()
                example = self([tf.zeros([2, *spec.shape]) for spec in encoder.specs])
            self.variables = list(self._layer.variables)
        except Exception as error:
            raise FatalError(f"{flag} failed:\n{user_traceback(error)}") from None
        if not all(variable.name.startswith(f"{name}/") for variable in self.variables):
            raise FatalError(f"{flag} must be a function or class that makes a new Keras layer.")
        if self._layer.losses or any(variable.constraint for variable in self.variables):
            raise FatalError(
                f"{flag} has regularizers or constraints, which distrl does not apply. "
                "Remove them; --optimizer=adamw decays weights."
            )
        for variable in self._layer.non_trainable_variables:
            freeze(variable)
        self.width = example.shape[1]

    def __call__(self, parts: list[tf.Tensor]) -> tf.Tensor:
        space = self._encoder.spaces.observation
        observed, feedback = parts[: len(space.leaves)], parts[len(space.leaves) :]
        for index, leaf in enumerate(space.leaves):
            if isinstance(leaf, Box) and leaf.shape and observed[index].shape[1:] == [leaf.size]:
                observed[index] = tf.reshape(observed[index], [-1, *leaf.shape])
        features = self._layer(space.unflatten(observed), training=False)
        if not tf.is_tensor(features) or features.shape.rank != 2:
            shapes = tf.nest.map_structure(lambda each: each.shape, features)
            raise TypeError(f"A torso must return one tensor [batch, features], not {shapes}.")
        return tf.concat([tf.cast(features, tf.float32), *feedback], axis=1)
