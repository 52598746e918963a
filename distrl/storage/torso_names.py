"""Matches the stored weights of a Keras torso to the live ones by their order.

A weight is named by its number among all the variables that were made with the torso. That count
depends on the version of Keras, and the order does not.
"""

import copy
import re
from collections.abc import Iterable

from distrl.core.environment import Arrays
from distrl.core.train_state import TrainState

_NUMBER = re.compile(r"(?<=/torso/)\d+$")


def renumbered(train_state: TrainState, live_names: Iterable[str]) -> TrainState:
    """With the k-th stored weight of a torso named as the k-th of `live_names` is."""
    stored, live = _numbers(train_state.variables), _numbers(live_names)
    if stored == live or len(stored) != len(live):
        return train_state  # With another count it is another torso, which the caller refuses.
    new = dict(zip(stored, live, strict=True))

    def renamed(arrays: Arrays) -> Arrays:
        return {_NUMBER.sub(lambda old: new[old[0]], name): each for name, each in arrays.items()}

    policies = {version: renamed(policy) for version, policy in train_state.policies.items()}
    return copy.replace(train_state, variables=renamed(train_state.variables), policies=policies)


def _numbers(names: Iterable[str]) -> list[str]:
    return sorted({found[0] for name in names if (found := _NUMBER.search(name))}, key=int)
