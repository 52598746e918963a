"""Runs one update of any algorithm as a single call into TensorFlow."""

import ctypes
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from distrl.core.algorithm import Algorithm, Objective, Tensors
from distrl.core.environment import Arrays
from distrl.core.policy import name_of
from distrl.core.randomness import Purpose, generator
from distrl.core.sequence_batch import SequenceBatch
from distrl.errors import FatalError
from distrl.ops.loops import map_structure, mean_over, unfused
from distrl.system.importing import user_traceback

GRADIENTS = "gradients/"
# From this many multiplications in one matrix product, a CPU is faster without XLA.
_LARGE_PRODUCT, _LARGE_PRODUCT_WITH_REPLAY = 2**26, 2**24


class Update:
    """Trains on a batch for several epochs of shuffled minibatches, one train step for each.

    On one device the whole update is a single XLA program, unless a plain graph would be faster. A
    distribution strategy cannot all-reduce inside an XLA program, so with a strategy the same steps
    run in a graph loop, each compiled separately. Every replica holds the whole batch and takes its
    share of each minibatch.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        strategy: tf.distribute.Strategy | None,
        example: SequenceBatch,
    ) -> None:
        """Traces the update for batches shaped like `example`, [T steps, B sequences, ...].

        `strategy` spreads the update over several devices, or is None for one device.
        """
        self._algorithm, self._strategy, self._config = algorithm, strategy, algorithm.config
        self._has_run = False
        self._minibatches = self._config.update_size // self._config.minibatch_size
        epochs = self._config.learning.epochs
        for objective in algorithm.objectives:
            if self._minibatches % objective.period or (objective.epochs or 1) > epochs:
                raise FatalError(
                    f"An objective with period {objective.period} and epochs {objective.epochs} "
                    f"does not fit {epochs} epochs of {self._minibatches} minibatches."
                )
        self.train_steps = epochs * self._minibatches

        self._use_xla = use_xla = not _is_faster_without_xla(algorithm)
        self._one_program = use_xla and strategy is None
        parts: list[Any] = [
            algorithm.prepare,
            algorithm.samples,
            algorithm.finish,
            self._gradients_of,
        ]
        self._prepare, self._samples, self._finish, self._gradients = (
            self._compiled(part) if use_xla else part for part in parts
        )
        self._apply = self._compiled(self._apply_gradients)
        program = tf.function(self._iterate, autograph=False, jit_compile=self._one_program)
        inputs = (example, *self.randomness(0), self._scheduled(0))
        specs = map_structure(lambda array: tf.TensorSpec(array.shape, array.dtype), inputs)
        try:
            self.program = program.get_concrete_function(*specs)
        except (TypeError, ValueError, AttributeError, LookupError) as error:
            raise FatalError(f"The update cannot be built:\n{user_traceback(error)}") from None
        self._require_variables_listed()
        self._refreshes = [
            (optimizer.refresh_period, tf.function(optimizer.refresh, autograph=False))
            for optimizer in (objective.optimizer for objective in algorithm.objectives)
            if optimizer.refresh_period
        ]

    def _require_variables_listed(self) -> None:
        copies = (getattr(variable, "values", [variable]) for variable in self._algorithm.variables)
        listed = {id(v) for v in itertools.chain(self._algorithm.variables, *copies)}
        for variable in self.program.variables:
            if id(variable) not in listed:
                raise FatalError(
                    f"The update reads the variable {name_of(variable)!r}, which would be neither "
                    "saved nor trained. Add it to network_variables, and to an objective."
                )

    def __call__(self, batch: SequenceBatch, number: int, clock: int) -> Arrays:
        """Trains on `batch`, and returns metrics by name, averaged over train steps.

        `number` counts the run's earlier updates and seeds the shuffling. Schedules, such as the
        learning rate's, are read at `clock`, the run's count of env steps or train steps.
        """
        inputs = map_structure(
            tf.convert_to_tensor, (batch, *self.randomness(number), self._scheduled(clock))
        )
        metrics = {name: value.numpy() for name, value in self.program(*inputs).items()}
        for period, refresh in self._refreshes:
            if number % period == 0:
                refresh()
        if not self._has_run:
            self._has_run = True
            ctypes.CDLL(None).malloc_trim(0)  # Returns the memory used in compiling to the OS.
        return metrics

    def randomness(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns shuffled sample indices, and the seeds of the losses' noise, for one update.

        `number` counts the run's earlier updates. The indices have shape [epochs, minibatches,
        replicas, samples per replica], and each epoch has every sample once. The seeds [epochs, 2]
        go to `Algorithm.samples`.
        """
        replicas = self._strategy.num_replicas_in_sync if self._strategy else 1
        orders, seeds = self._shuffled(number, parts=1)
        return orders.reshape(len(seeds), self._minibatches, replicas, -1), seeds

    def _shuffled(self, number: int, parts: int) -> tuple[np.ndarray, np.ndarray]:
        """Draws the sample order and the noise seeds for the run's `number`-th update, from 0.

        The update's N samples form `parts` equal groups, which are shuffled separately. Returns a
        permutation for each epoch and group, [epochs * parts, N / parts], and the seeds [epochs, 2]
        from which `Algorithm.samples` draws each epoch's noise.
        """
        config, rng = self._config, generator(self._config.seed, Purpose.UPDATE, number)
        count, epochs = config.update_size // config.train_length // parts, config.learning.epochs
        orders = np.array([rng.permutation(count) for _ in range(epochs * parts)], np.int32)
        return orders, rng.integers(2**31, size=(epochs, 2), dtype=np.int32)

    def _scheduled(self, clock: int) -> dict[str, np.float32]:
        return map_structure(np.float32, self._algorithm.scheduled(clock))

    def _iterate(
        self, batch: SequenceBatch, orders: tf.Tensor, seeds: tf.Tensor, scheduled: Tensors
    ) -> Tensors:
        self._algorithm.current = scheduled
        prepared, batch_metrics = self._on_replicas(self._prepare, batch)

        def epoch(objectives: list[Objective], number: tf.Tensor) -> Tensors:
            samples = self._on_replicas(self._samples, prepared, seeds[number])
            return self._epoch(objectives, samples, orders[number], scheduled)

        # Split the epochs into stretches within which the same objectives are active.
        last, objectives = self._config.learning.epochs, self._algorithm.objectives
        ends, stretches = sorted({min(o.epochs or last, last) for o in objectives}), []
        for first, end in itertools.pairwise([0, *ends]):
            active = [objective for objective in objectives if (objective.epochs or last) >= end]
            stretches.append((end - first, mean_over(first, end, functools.partial(epoch, active))))
        final_metrics = self._first(self._on_replicas(self._finish, prepared))
        return self._first(batch_metrics) | _means(stretches) | final_metrics

    def _epoch(
        self, objectives: list[Objective], samples: Any, order: tf.Tensor, scheduled: Tensors
    ) -> Tensors:
        """Trains `objectives` for one pass over `samples`, and returns the mean metrics by name.

        `order` [minibatches, replicas, samples per replica] indexes the samples, and `scheduled`
        holds the current hyperparameters. An objective trains once in every `period` minibatches.
        The loop body unrolls one full cycle of those periods, so it needs no conditional.
        """
        cycle = math.lcm(*(objective.period for objective in objectives))

        def steps(number: tf.Tensor) -> Tensors:
            results = []
            for step in range(cycle):
                due = [objective for objective in objectives if (step + 1) % objective.period == 0]
                arguments = (samples, order[number * cycle + step], scheduled)
                metrics = self._on_replicas(functools.partial(self._step, due), *arguments)
                results.append((1, self._first(metrics)))
            return _means(results)

        return mean_over(0, self._minibatches // cycle, steps)

    def _step(
        self, objectives: list[Objective], samples: Any, minibatch: tf.Tensor, scheduled: Tensors
    ) -> Tensors:
        replica = tf.distribute.get_replica_context()
        share = minibatch[replica.replica_id_in_sync_group] if self._strategy else minibatch[0]
        metrics: Tensors = {}
        for objective in objectives:
            local = self._gradients(objective, samples, share, scheduled)
            gradients, losses = replica.all_reduce("MEAN", local) if self._strategy else local
            rate = scheduled.get(f"{objective.prefix}learning_rate", scheduled["learning_rate"])
            metrics |= losses | self._apply(objective, gradients, rate)
        return metrics

    def _gradients_of(
        self, objective: Objective, samples: Any, share: tf.Tensor, scheduled: Tensors
    ) -> tuple[list[tf.Tensor], Tensors]:
        minibatch = map_structure(lambda column: tf.gather(column, share), samples)
        minibatch = unfused(minibatch) if self._use_xla else minibatch
        with tf.GradientTape() as tape:
            result = objective.loss(minibatch, scheduled)
        if not (isinstance(result, tuple) and len(result) == 2 and result[0].shape.rank == 0):
            raise FatalError("A loss must return a scalar mean and a dict of metrics, as a pair.")
        loss, metrics = result
        gradients = tape.gradient(loss, objective.optimizer.targets, unconnected_gradients="zero")
        return list(map(tf.convert_to_tensor, gradients)), metrics | {
            f"{objective.prefix}loss": loss
        }

    def _apply_gradients(
        self, objective: Objective, gradients: list[tf.Tensor], rate: tf.Tensor
    ) -> Tensors:
        metrics = {f"{objective.prefix}gradient_norm": objective.optimizer.apply(gradients, rate)}
        objective.after_step()
        if self._config.summarize_grads_and_vars:
            names = [GRADIENTS + name_of(variable) for variable in objective.optimizer.targets]
            metrics |= zip(names, gradients, strict=True)
        return metrics

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self._one_program:
            return function  # It is compiled as part of the single XLA program.
        # Trace on every call, because each replica has its own copies of the variables.
        return lambda *args: tf.function(function, autograph=False, jit_compile=True)(*args)

    def _on_replicas(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._strategy.run(function, args) if self._strategy else function(*args)

    def _first(self, per_replica: Tensors) -> Tensors:
        if self._strategy is None:
            return per_replica
        return self._strategy.experimental_local_results(per_replica)[0]


def _is_faster_without_xla(algorithm: Algorithm) -> bool:
    """Returns True for networks on a CPU that have convolutions or large matrix products.

    On a CPU, XLA's convolutions are slower than oneDNN's, and XLA runs one operation at a time. A
    plain graph runs matrix products in parallel, which pays once they are large. With replay it
    pays sooner, since the actors leave cores idle.
    """
    shapes = [v.shape for v in algorithm.network_variables if "CPU" in v.device]
    largest = max((shape.num_elements() for shape in shapes), default=0)
    config = algorithm.config
    limit = _LARGE_PRODUCT_WITH_REPLAY if config.replays else _LARGE_PRODUCT
    is_large = config.minibatch_size * largest >= limit
    return is_large or any(shape.rank > 3 for shape in shapes)


def _means(weighted: list[tuple[int, Tensors]]) -> Tensors:
    """Returns each metric's weighted mean over the (weight, metrics) pairs that contain it."""
    means = {}
    for name in {name: None for _, metrics in weighted for name in metrics}:
        parts = [(weight, metrics[name]) for weight, metrics in weighted if name in metrics]
        total = sum(weight for weight, _ in parts)
        means[name] = tf.add_n([value * (weight / total) for weight, value in parts])
    return means
