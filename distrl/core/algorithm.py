"""The interface of an algorithm: what to minimize, on what data. It does no I/O."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from distrl.config.config import Config
from distrl.config.schedules import Schedule
from distrl.core.environment import Arrays
from distrl.core.policy import Exploration, Policy
from distrl.core.sequence_batch import SequenceBatch, empty_sequence
from distrl.core.spaces import Spaces
from distrl.ops.moments import Moments
from distrl.ops.optimizers import OPTIMIZERS, Optimizer
from distrl.ops.variables import is_trained

type Tensors = dict[str, tf.Tensor]
type Loss = tuple[tf.Tensor, Tensors]  # A scalar loss, and scalar metrics by name.


class Objective(NamedTuple):
    """A loss and the optimizer that minimizes it. The optimizer holds the variables to train."""

    # Takes a minibatch of `Algorithm.samples` and each schedule's current value, by name. The loss
    # and its metrics must be means over the samples, so that averaging over replicas gives the same
    # update as one replica would make.
    loss: Callable[[Any, Tensors], Loss]
    optimizer: Optimizer
    # A prefix for the metric names `loss` and `gradient_norm`. If there is a schedule named
    # prefix + "learning_rate", the optimizer follows that one.
    prefix: str = ""
    period: int = 1  # The objective is trained once in every `period` train steps.
    epochs: int | None = None  # It is trained only in an update's first `epochs`. None means all.
    after_step: Callable[[], None] = lambda: None  # Runs after each step of the optimizer.


class Algorithm(abc.ABC):
    """The base class of an algorithm: its policy, its objectives and how it makes samples.

    An update calls `prepare` once. Each epoch then calls `samples` and takes a train step on each
    minibatch of them, and `finish` comes last. These three methods and the losses are traced and
    compiled by TensorFlow. The other methods run as ordinary Python.
    """

    policy: Policy
    objectives: list[Objective]
    network_variables: list[tf.Variable]  # All variables but the optimizers', with unique names.
    schedules: dict[str, Schedule]  # Must include `learning_rate`. Each is logged under its name.

    def __init__(self, config: Config) -> None:
        self.config = config
        # Averages a value over the learners, if each has part of the batch. For use in `prepare`.
        self.pooled: Callable[[tf.Tensor], tf.Tensor] = tf.identity
        self.current: Tensors = {}  # The schedules' current values, for `prepare` and `samples`.

    @property
    def variables(self) -> list[tf.Variable]:
        """All the variables that a checkpoint must hold: the networks' and the optimizers'."""
        optimizers = (objective.optimizer for objective in self.objectives)
        return [*self.network_variables, *(v for each in optimizers for v in each.variables)]

    def empty_round(self, spaces: Spaces, num_envs: int | None = None) -> SequenceBatch:
        """Returns a batch of zeros shaped like a round, of `num_envs` environments if given."""
        length, count = self.config.collect_sequence_length, num_envs or self.config.num_envs
        return empty_sequence(spaces, self.policy.state_spec, length, count)

    def make_optimizer(
        self, targets: list[tf.Variable], prefix: str = "", kind: str | None = None
    ) -> Optimizer:
        """Returns an optimizer for the trainable variables in `targets`.

        `kind` is an optimizer's name, and defaults to --optimizer. `prefix` goes before the names
        of the optimizer's own variables, to keep them apart from another optimizer's.
        """
        kind = kind or self.config.learning.optimizer
        trainable = list(filter(is_trained, targets))
        return OPTIMIZERS[kind](prefix + kind, trainable, self.config.learning.gradient_clipping)

    def scheduled(self, clock: int) -> dict[str, float]:
        """Returns each schedule's value, by name, at step `clock` (see `TrainState.clock`)."""
        return {name: schedule(clock) for name, schedule in self.schedules.items()}

    def exploration(self, env_steps: int, shard: int) -> Exploration:
        """Returns how much shard number `shard` explores, once the run has taken `env_steps`."""
        return Exploration()

    @abc.abstractmethod
    def prepare(self, batch: SequenceBatch) -> tuple[Any, Tensors]:
        """Does the work on `batch` [T, B, ...] that all epochs share, such as computing returns.

        Returns the input of `samples` and `finish`, and metrics: scalars, or arrays for histograms.
        """

    @abc.abstractmethod
    def samples(self, prepared: Any, seed: tf.Tensor) -> Any:
        """Returns one epoch's samples, as any structure of tensors [N, ...].

        The learner shuffles them and splits them into minibatches along the first axis. Any noise
        that a loss needs must be drawn here, from the stateless random seed `seed` [2].
        `prepared` is the first result of `prepare`.
        """

    def finish(self, prepared: Any) -> Tensors:
        """Returns more metrics after the last epoch. Prioritized replay reads `priorities` [B]."""
        return {}

    def final_values(self, batch: SequenceBatch) -> tf.Tensor:
        """Returns the value estimates [T, B] of `batch.final_observation`.

        A buffer that computes whole-episode returns uses them to bootstrap truncated episodes.
        """
        raise NotImplementedError

    def normalize_with(self, observations: Moments) -> None:  # noqa: B027 - Optional.
        """Sets the observation normalizer from the statistics of all observations so far.

        It is called with empty statistics as a run begins, with the first round's before the first
        update, and then at the end of every iteration.
        """

    def after_update(self, observations: Moments, metrics: Arrays) -> None:
        """Runs at the end of each iteration, with its metrics and all observations' statistics."""
        self.normalize_with(observations)
