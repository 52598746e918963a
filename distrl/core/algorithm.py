"""The interface of an algorithm: what to minimize, on what data. It does no I/O."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from distrl.config.config import Config
from distrl.config.schedules import Schedule
from distrl.core.environment import Arrays
from distrl.core.policy import Exploration, Policy
from distrl.core.sequence_batch import SequenceBatch
from distrl.ops.moments import Moments
from distrl.ops.optimizers import OPTIMIZERS, Optimizer
from distrl.ops.variables import is_trained

type Tensors = dict[str, tf.Tensor]
type Loss = tuple[tf.Tensor, Tensors]  # And scalar metrics.


class Objective(NamedTuple):
    """A loss and the optimizer that lowers it, which holds the variables it may change."""

    # Takes a minibatch and the scheduled values. The loss and its metrics are means over the
    # samples, so that averaging over replicas gives the same update as one replica would make.
    loss: Callable[[Any, Tensors], Loss]
    optimizer: Optimizer
    # Put before `loss` and `gradient_norm` in the metrics, and `learning_rate` if it has its own.
    prefix: str = ""
    period: int = 1  # It takes every so many train steps,
    epochs: int | None = None  # in the first so many epochs.
    after_step: Callable[[], None] = lambda: None


class Algorithm(abc.ABC):
    """An update is `prepare`, then epochs of `samples` and minibatches, then `finish`.

    Those, and the losses, are traced and compiled. The other methods run on the host.
    """

    policy: Policy
    objectives: list[Objective]
    network_variables: list[tf.Variable]  # All but the optimizers', uniquely named.
    schedules: dict[str, Schedule]  # `learning_rate` at least. Each is logged under its name.

    def __init__(self, config: Config) -> None:
        self.config = config
        # For `prepare`: the mean of a value over the learners, where each has part of the batch.
        self.pooled: Callable[[tf.Tensor], tf.Tensor] = tf.identity
        self.current: Tensors = {}  # For `prepare` and `samples`: the scheduled values.

    @property
    def variables(self) -> list[tf.Variable]:
        """Everything that a checkpoint must hold."""
        optimizers = (objective.optimizer for objective in self.objectives)
        return [*self.network_variables, *(v for each in optimizers for v in each.variables)]

    def make_optimizer(
        self, targets: list[tf.Variable], prefix: str = "", kind: str | None = None
    ) -> Optimizer:
        kind = kind or self.config.learning.optimizer
        trainable = list(filter(is_trained, targets))
        return OPTIMIZERS[kind](prefix + kind, trainable, self.config.learning.gradient_clipping)

    def scheduled(self, clock: int) -> dict[str, float]:
        """Returns the value of each schedule when the run's clock reads `clock` steps."""
        return {name: schedule(clock) for name, schedule in self.schedules.items()}

    def exploration(self, env_steps: int, shard: int) -> Exploration:
        """For a round that a shard collects after `env_steps` steps."""
        return Exploration()

    @abc.abstractmethod
    def prepare(self, batch: SequenceBatch) -> tuple[Any, Tensors]:
        """The work that all epochs share, and metrics: scalars, or arrays for histograms."""

    @abc.abstractmethod
    def samples(self, prepared: Any, seed: tf.Tensor) -> Any:
        """One epoch's samples: a structure of tensors, to shuffle and split along the first axis.

        Any noise that a loss needs belongs here, drawn from `seed` [2].
        """

    def finish(self, prepared: Any) -> Tensors:
        """More metrics. A prioritized table takes its `priorities` [B] from them."""
        return {}

    def final_values(self, batch: SequenceBatch) -> tf.Tensor:
        """[T, B], of the observations that cut episodes end on. For whole-episode returns."""
        raise NotImplementedError

    def normalize_with(self, observations: Moments) -> None:  # noqa: B027 - Optional.
        """Takes statistics of observations: none as a run begins, and then all so far.

        Those of the first round come before the first update, and later ones after each.
        """

    def after_update(self, observations: Moments, metrics: Arrays) -> None:
        """Ends every iteration, with the statistics of all observations so far."""
        self.normalize_with(observations)
