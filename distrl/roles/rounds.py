"""The learner's input pipeline: whole rounds of experience, as a `tf.data` dataset."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from distrl.core.inline import host
from distrl.core.sequence import Sequence
from distrl.roles.dispatcher import Answer


class Rounds:
    """An endless iterator over rounds. Nothing is prefetched, as the dispatcher orders ahead."""

    def __init__(
        self, collect: Callable[[int], list[Answer]], example: Sequence, first: int
    ) -> None:
        """`collect` waits for the round of a given number. `example` gives a round's types."""
        self._collect, self._example = collect, example
        self._error: BaseException | None = None
        dtypes = [column.dtype for column in example.columns().values()]
        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        options.experimental_optimization.inject_prefetch = False
        read = tf.autograph.experimental.do_not_convert(
            lambda number: tuple(tf.numpy_function(self._read, [number], dtypes))
        )
        with tf.device(host()):
            numbers = tf.data.Dataset.range(first, tf.int64.max)
            self._iterator = iter(numbers.map(read).with_options(options))

    def __next__(self) -> tuple[Sequence, list[Answer]]:
        """The round as tensors [T, num_envs, ...], and the answers that it was joined from."""
        try:
            tensors = next(self._iterator)
        except tf.errors.OpError as error:
            raise (self._error or error) from None
        columns = dict(zip(self._example.columns(), tensors, strict=True))
        return self._example.with_columns(columns), self._answers

    def _read(self, number: np.int64) -> list[np.ndarray]:
        try:
            self._answers = self._collect(int(number))
        except BaseException as error:
            self._error = error  # TensorFlow would replace it with one of its own.
            raise RuntimeError from None
        return list(Sequence.join([each.sequence for each in self._answers]).columns().values())
