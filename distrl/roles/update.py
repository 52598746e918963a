"""One iteration of any algorithm, as one call into TensorFlow."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from distrl.core.algorithm import Algorithm, Objective, Tensors
from distrl.core.environment import Arrays
from distrl.core.policy import name_of
from distrl.core.randomness import Purpose, generator
from distrl.core.sequence import Sequence
from distrl.core.tensors import to_array, to_tensor

GRADIENTS = "gradients/"


class Update:
    """Shuffled minibatch epochs.

    On one device the whole iteration is a single XLA program. A strategy cannot all-reduce inside
    one, so there the same steps run in a graph loop, each compiled separately. Every replica holds
    the whole batch and takes its share of each minibatch.

    Convolutions on a CPU stay out of XLA, whose own take twice as long as oneDNN's.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        strategy: tf.distribute.Strategy | None,
        example: Sequence,
        seed: int,
        keep_gradients: bool = False,
    ) -> None:
        """`example` gives the batch's shapes. `keep_gradients` adds their means to the metrics."""
        self._algorithm, self._strategy, self._seed = algorithm, strategy, seed
        self._keep_gradients, self._has_run = keep_gradients, False
        self._minibatches = algorithm.num_minibatches

        use_xla = not any(v.shape.rank > 3 and "CPU" in v.device for v in algorithm.variables)
        self._one_program = use_xla and strategy is None
        self._prepare, self._samples, self._gradients = (
            self._compiled(function) if use_xla else function
            for function in (algorithm.prepare, algorithm.samples, self._gradients_of)
        )
        self._apply = self._compiled(self._apply_gradients)
        program = tf.function(self._iterate, autograph=False, jit_compile=self._one_program)
        self.program = program.get_concrete_function(
            tf.nest.map_structure(lambda array: tf.TensorSpec(array.shape, array.dtype), example),
            tf.TensorSpec(self.permutations(0).shape, tf.int32),
            {name: tf.TensorSpec([], tf.float32) for name in algorithm.scheduled(0)},
        )

    def __call__(self, batch: Sequence, iteration: int, env_steps: int) -> Arrays:
        """Trains on `batch`. Metrics of train steps are means over the iteration."""
        scheduled = {
            name: np.asarray(v) for name, v in self._algorithm.scheduled(env_steps).items()
        }
        single = {name: value.astype(np.float32) for name, value in scheduled.items()}
        inputs = tf.nest.map_structure(to_tensor, (batch, self.permutations(iteration), single))
        metrics = {name: to_array(value) for name, value in self.program(*inputs).items()}
        if not self._has_run:
            self._has_run = True
            ctypes.CDLL(None).malloc_trim(0)  # Hands back the memory that compiling took.
        return metrics | scheduled

    def permutations(self, iteration: int) -> np.ndarray:
        """Sample numbers [epoch, minibatch, replica, share]; each epoch has every sample once."""
        rng, epochs = generator(self._seed, Purpose.SHUFFLE, iteration), self._algorithm.num_epochs
        count = self._algorithm.num_samples
        orders = np.array([rng.permutation(count) for _ in range(epochs)], np.int32)
        replicas = self._strategy.num_replicas_in_sync if self._strategy else 1
        return orders.reshape(epochs, self._minibatches, replicas, -1)

    def _iterate(self, batch: Sequence, permutations: tf.Tensor, scheduled: Tensors) -> Tensors:
        prepared, batch_metrics = self._on_replicas(self._prepare, batch)

        def epoch(number: tf.Tensor) -> Tensors:
            samples = self._on_replicas(self._samples, prepared)
            order = permutations[number]
            return _mean_over(
                self._minibatches,
                lambda i: self._first(self._on_replicas(self._step, samples, order[i], scheduled)),
            )

        return self._first(batch_metrics) | _mean_over(self._algorithm.num_epochs, epoch)

    def _step(self, samples: Any, minibatch: tf.Tensor, scheduled: Tensors) -> Tensors:
        replica = tf.distribute.get_replica_context()
        share = minibatch[replica.replica_id_in_sync_group] if self._strategy else minibatch[0]
        metrics: Tensors = {}
        for objective in self._algorithm.objectives:
            local = self._gradients(objective, samples, share, scheduled)
            gradients, losses = replica.all_reduce("MEAN", local) if self._strategy else local
            metrics |= losses | self._apply(objective, gradients, scheduled["learning_rate"])
        return metrics

    def _gradients_of(
        self, objective: Objective, samples: Any, share: tf.Tensor, scheduled: Tensors
    ) -> tuple[list[tf.Tensor], Tensors]:
        minibatch = tf.nest.map_structure(lambda column: tf.gather(column, share), samples)
        with tf.GradientTape() as tape:
            loss, metrics = objective.loss(minibatch, scheduled)
        gradients = tape.gradient(loss, objective.optimizer.targets, unconnected_gradients="zero")
        return list(map(tf.convert_to_tensor, gradients)), metrics | {"loss": loss}

    def _apply_gradients(
        self, objective: Objective, gradients: list[tf.Tensor], rate: tf.Tensor
    ) -> Tensors:
        metrics = {"gradient_norm": objective.optimizer.apply(gradients, rate)}
        if self._keep_gradients:
            names = [GRADIENTS + name_of(variable) for variable in objective.optimizer.targets]
            metrics |= zip(names, gradients, strict=True)
        return metrics

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self._one_program:
            return function  # It becomes part of that.
        # Traced anew for each replica, which has its own copies of the variables.
        return lambda *args: tf.function(function, autograph=False, jit_compile=True)(*args)

    def _on_replicas(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._strategy.run(function, args) if self._strategy else function(*args)

    def _first(self, per_replica: Tensors) -> Tensors:
        if self._strategy is None:
            return per_replica
        return self._strategy.experimental_local_results(per_replica)[0]


def _mean_over(count: int, body: Callable[[tf.Tensor], Tensors]) -> Tensors:
    """Runs `body` for 0 to `count` - 1 in a graph loop, and averages what it returns."""
    traced = tf.function(body, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))
    zeros = {name: tf.zeros(value.shape) for name, value in traced.structured_outputs.items()}
    _, sums = tf.while_loop(
        lambda i, sums: i < count,
        lambda i, sums: (i + 1, tf.nest.map_structure(tf.add, sums, traced(i))),
        (0, zeros),
        parallel_iterations=1,
    )
    return {name: total / count for name, total in sums.items()}
