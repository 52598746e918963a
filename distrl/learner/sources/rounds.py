"""The learner's input pipeline, which reads the rounds of any source as a `tf.data` dataset."""

from typing import Any

import numpy as np
import tensorflow as tf

from distrl.core.source import Collected, Source
from distrl.core.train_state import TrainState
from distrl.errors import FatalError
from distrl.ops.inline import host


class Rounds:
    """Reads rounds from a source one at a time, and checks their shapes.

    Nothing is prefetched, because a round may depend on the weights of the previous iteration.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._wanted = source, source.example.columns()
        self._error: BaseException | None = None
        dtypes = [column.dtype for column in self._wanted.values()]
        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        options.experimental_optimization.inject_prefetch = False
        read = tf.autograph.experimental.do_not_convert(
            lambda _: tuple(tf.numpy_function(self._read, [], dtypes))
        )
        with tf.device(host()):
            self._iterator = iter(
                tf.data.Dataset.range(tf.int64.max).map(read).with_options(options)
            )

    def after(self, state: TrainState) -> Collected:
        """Returns the round that follows `state`, with its sequences as tensors."""
        self._state = state
        try:
            tensors = next(self._iterator)
        except tf.errors.OpError as error:
            raise (self._error or error) from None
        columns = dict(zip(self._wanted, tensors, strict=True))
        return self._collected._replace(sequences=self._source.example.with_columns(columns))

    def _read(self) -> list[np.ndarray]:
        try:
            self._collected = self._source.next(self._state)
            columns = self._collected.sequences.columns()
            return [self._checked(name, columns.get(name)) for name in self._wanted]
        except BaseException as error:
            self._error = error  # Kept for `after`, as TensorFlow would raise its own instead.
            raise RuntimeError from None

    def _checked(self, name: str, column: Any) -> np.ndarray:
        wanted = self._wanted[name]
        if np.shape(column) != wanted.shape:
            raise FatalError(
                f"{type(self._source).__name__} gave a round whose {name} has the shape "
                f"{np.shape(column)}, where {wanted.shape} is needed."
            )
        return np.asarray(column, wanted.dtype)
