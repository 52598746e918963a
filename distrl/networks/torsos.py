"""Torsos: the first trained part of a network, which maps an observation to one vector.

A torso is called with the tensors [N, ...] of `Encoder.as_floats`, and returns [N, width].
"""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from distrl.core.spaces import Box
from distrl.errors import FatalError
from distrl.networks.encoder import Encoder
from distrl.networks.layers import CNN, Initializer
from distrl.ops.variables import freeze
from distrl.system.importing import import_object, user_traceback

_SEED_STATE = "seed_generator_state"  # Keras' name for the variable of a layer such as Dropout.


class DefaultTorso:
    """Passes each image through its own CNN, and concatenates the results with the other inputs."""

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
    """Wraps the user's Keras layer, which gets the observation in its original nested structure.

    The previous action and reward, if they are inputs, bypass the layer and join its output.
    """

    def __init__(self, name: str, encoder: Encoder, init: Initializer, path: str) -> None:
        self._encoder, flag = encoder, f"--torso={path}"
        self._scope: Callable[[], Any] = contextlib.nullcontext
        keras = _import_keras(flag)
        make, numbers = import_object(path, flag), itertools.count()

        def named_in_order(create: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
            # Keras' own names repeat, and depend on what else a process has built.
            if arguments["name"] == _SEED_STATE:
                return create(**arguments)
            with tf.name_scope(f"{name}/"):
                return create(**arguments | {"name": str(next(numbers))})

        keras.utils.set_random_seed(int(init.rng.integers(2**31)))
        not_new = FatalError(f"{flag} must be a function or class that makes a new Keras 3 layer.")
        parts = [tf.ones([2, *spec.shape]) for spec in encoder.specs]
        with _blaming(flag), tf.variable_creator_scope(named_in_order):
            self._layer = make()
            example = self(parts) if isinstance(self._layer, keras.Layer) else None
        if example is None:
            raise not_new
        weights = self._layer.weights  # Unlike its `variables`, these leave out seed states.
        if self._layer.losses or any(weight.constraint for weight in weights):
            raise FatalError(
                f"{flag} has regularizers or constraints, which distrl does not apply. "
                "Remove them; --optimizer=adamw decays weights."
            )
        with _blaming(flag):
            seeds = [(v, v.numpy()) for v in self._layer.variables if v.name == _SEED_STATE]
            varies = bool(seeds) and not np.array_equal(example, self(parts), equal_nan=True)
            if seeds:  # Recurrent layers advance their seed state even without dropout.
                self._scope = functools.partial(keras.StatelessScope, seeds)
            traced = tf.function(lambda: self(parts), autograph=False).get_concrete_function()
        if varies or any(_SEED_STATE in variable.name for variable in traced.variables):
            raise FatalError(
                f"{flag} draws random numbers with training=False, so learning could not repeat "
                "what it did while acting. Draw them only if training is true."
            )
        # Keras does not list a plain `tf.Variable` that a layer holds.
        found = [*(weight.value for weight in weights), *traced.variables]
        self.variables = list({variable.ref(): variable for variable in found}.values())
        if not all(variable.name.startswith(f"{name}/") for variable in self.variables):
            raise not_new
        for weight in self._layer.non_trainable_weights:
            freeze(weight.value)
        self.width = example.shape[1]

    def __call__(self, parts: list[tf.Tensor]) -> tf.Tensor:
        space = self._encoder.spaces.observation
        observed, feedback = parts[: len(space.leaves)], parts[len(space.leaves) :]
        for index, leaf in enumerate(space.leaves):
            if isinstance(leaf, Box) and leaf.shape and observed[index].shape[1:] == [leaf.size]:
                observed[index] = tf.reshape(observed[index], [-1, *leaf.shape])
        with self._scope():
            features = self._layer(space.unflatten(observed), training=False)
        if not tf.is_tensor(features) or features.shape.rank != 2:
            shapes = tf.nest.map_structure(lambda each: each.shape, features)
            raise TypeError(f"A torso must return one tensor [batch, features], not {shapes}.")
        return tf.concat([tf.cast(features, tf.float32), *feedback], axis=1)


@contextlib.contextmanager
def _blaming(flag: str) -> Iterator[None]:
    """Turns any exception in the block into a `FatalError` that names `flag`."""
    try:
        yield
    except Exception as error:
        raise FatalError(f"{flag} failed:\n{user_traceback(error)}") from None


def _import_keras(flag: str) -> Any:
    # KERAS_BACKEND is checked first, since importing Keras fails if its backend is not installed.
    if (backend := os.environ.get("KERAS_BACKEND") or "tensorflow") == "tensorflow":
        import keras

        if (backend := keras.backend.backend()) == "tensorflow":
            return keras
    raise FatalError(
        f"{flag} needs Keras on TensorFlow, not on {backend}. Set KERAS_BACKEND=tensorflow."
    )
