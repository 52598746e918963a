"""Target networks, which give temporal-difference learning a slowly changing target."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from distrl.ops.variables import is_trained, update


class TargetNetwork:
    """Holds a copy of a `source` network in `network`, and moves it slowly toward the source."""

    def __init__(
        self, name: str, source: Any, make: Callable[[str], Any], tau: float, period: int
    ) -> None:
        """`make(name)` builds a network shaped like `source`. Both must list their `variables`.

        Every `period`-th call of `update` sets target += tau * (source - target).
        """
        self.network = make(name)
        self._pairs = list(zip(self.network.variables, source.variables, strict=True))
        for ours, theirs in self._pairs:
            ours.assign(theirs)
        self._tau, self._period = tau, period
        self._waited = tf.Variable(0.0, name=f"{name}/waited")
        self.variables = [*self.network.variables, self._waited]

    def update(self) -> None:
        """Moves the copy on every `period`-th call. Call it after training `source`."""
        tau = self._tau
        if self._period > 1:
            due = self._waited + 1 >= self._period
            self._waited.assign(tf.where(due, 0.0, self._waited + 1))
            tau = tf.where(due, tau, 0.0)
        for ours, theirs in self._pairs:
            if is_trained(theirs):
                update(ours, ours + tau * (theirs - ours))
