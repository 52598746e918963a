"""Matches the stored weights of a Keras torso to the live ones by their order.

A weight's name ends in its index among all the variables that were created with the torso. The
indices depend on the version of Keras, but their order does not.
"""

import copy
import re
from collections.abc import Iterable

from distrl.core.environment import Arrays
from distrl.core.train_state import TrainState

_NUMBER = re.compile(r"(?<=/torso/)\d+$")


def renumbered(train_state: TrainState, live_names: Iterable[str]) -> TrainState:
    """Returns `train_state` with the weights of its Keras torso renamed to match the live model.

    `live_names` holds the live variables' names. The torso weights are paired in order of creation.
    """
    stored, live = _numbers(train_state.variables), _numbers(live_names)
    if stored == live or len(stored) != len(live):
        return train_state  # A different count means a different torso, which the caller refuses.
    new = dict(zip(stored, live, strict=True))

    def renamed(arrays: Arrays) -> Arrays:
        return {_NUMBER.sub(lambda old: new[old[0]], name): each for name, each in arrays.items()}

    policies = {version: renamed(policy) for version, policy in train_state.policies.items()}
    return copy.replace(train_state, variables=renamed(train_state.variables), policies=policies)


def _numbers(names: Iterable[str]) -> list[str]:
    return sorted({found[0] for name in names if (found := _NUMBER.search(name))}, key=int)
