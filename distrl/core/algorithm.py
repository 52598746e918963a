"""The interface of an algorithm: what to minimize, on what data. It does no I/O."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from distrl.core.environment import Arrays
from distrl.core.policy import Policy
from distrl.core.sequence import Sequence
from distrl.ops.moments import Moments
from distrl.ops.optimizers import Optimizer

Tensors = dict[str, tf.Tensor]


class Objective(NamedTuple):
    """A loss and the optimizer that lowers it, which holds the variables it may change."""

    # From a minibatch and the scheduled values to the loss and scalar metrics. All are means over
    # the samples, so that averaging over replicas gives the same update as one replica would make.
    loss: Callable[[Any, Tensors], tuple[tf.Tensor, Tensors]]
    optimizer: Optimizer


class Algorithm(Protocol):
    """An iteration is `prepare`, then epochs of `samples` and minibatches, then `after_update`."""

    @property
    def policy(self) -> Policy: ...

    @property
    def objectives(self) -> list[Objective]: ...

    @property
    def variables(self) -> list[tf.Variable]:
        """Everything that a checkpoint must hold, uniquely named."""

    @property
    def num_epochs(self) -> int: ...

    @property
    def num_samples(self) -> int:
        """In each epoch."""

    @property
    def num_minibatches(self) -> int:
        """In each epoch."""

    def scheduled(self, env_steps: int) -> dict[str, float]:
        """`learning_rate` and whatever else changes, for an update after `env_steps` steps."""

    def prepare(self, batch: Sequence) -> tuple[Any, Tensors]:
        """The work that all epochs share, and metrics: scalars, or arrays for histograms."""

    def samples(self, prepared: Any) -> Any:
        """One epoch's samples, a structure of tensors [num_samples, ...] to shuffle and split."""

    def after_update(self, observations: Moments, metrics: Arrays) -> None:
        """Runs on the host, given the statistics of all observations so far."""
