"""The interface of an algorithm: what to minimize, on what data. It does no I/O."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from distrl.core.policy import Policy
from distrl.core.sequence import Sequence
from distrl.ops.adam import Adam
from distrl.ops.moments import Moments

Tensors = dict[str, tf.Tensor]


class Objective(NamedTuple):
    """A loss and the optimizer that lowers it, which holds the variables it may change."""

    # From a minibatch to the loss and scalar metrics, all of them means over the samples, so that
    # averaging over replicas gives the same update as one replica would make.
    loss: Callable[[Any], tuple[tf.Tensor, Tensors]]
    optimizer: Adam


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
    def minibatch_size(self) -> int: ...

    def learning_rate(self, iteration: int) -> float:
        """The rate of the update that follows `iteration` finished ones."""

    def prepare(self, batch: Sequence) -> tuple[Any, Tensors]:
        """The work that all epochs share, and metrics: scalars, or arrays for histograms."""

    def samples(self, prepared: Any) -> Any:
        """One epoch's samples, a structure of tensors [T x B, ...] to shuffle and split."""

    def after_update(self, observations: Moments) -> None:
        """Runs on the host, given the statistics of all observations so far."""
