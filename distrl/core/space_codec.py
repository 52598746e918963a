"""Stores spaces as named arrays, for checkpoints and for learners that make no environment."""

import json

import numpy as np

from distrl.core.environment import Arrays
from distrl.core.spaces import ActionSpace, Box, Discrete, Space, Spaces

_HEADER = "header"


def encode(spaces: Spaces) -> Arrays:
    """Returns the bounds of each leaf, and a JSON header with the structure and the readings."""
    header: dict[str, object] = {"readings": spaces.readings}
    arrays = {}
    for root, space in (("observation", spaces.observation), ("action", spaces.action)):
        choices = [isinstance(leaf, Discrete) for leaf in space.leaves]
        header[root] = {"outline": space.outline, "choices": choices}
        for index, leaf in enumerate(space.leaves):
            arrays[f"{root}/{index}"] = np.stack([leaf.low, leaf.high])
    return arrays | {_HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8)}


def decode(arrays: Arrays) -> Spaces:
    """Returns the spaces in `arrays`. `previous_action` and `previous_reward` are not stored."""
    header = json.loads(arrays[_HEADER].tobytes())

    def space[S: Space](kind: type[S], root: str) -> S:
        leaves = []
        for index, is_choice in enumerate(header[root]["choices"]):
            low, high = map(np.asarray, arrays[f"{root}/{index}"])
            leaves.append(Discrete(low, high) if is_choice else Box(low, high))
        return kind.from_outline(header[root]["outline"], leaves)

    spaces = Spaces(space(Space, "observation"), space(ActionSpace, "action"))
    return spaces.with_readings(header["readings"])
