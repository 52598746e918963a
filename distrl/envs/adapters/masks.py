"""Reads and validates action masks, which mark the legal options of discrete actions."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from distrl.core.environment import Step
from distrl.core.spaces import MASK, ActionSpace, Box, Discrete, Leaves, Space, Spaces, in_order
from distrl.errors import FatalError

METHOD = "action_masks"

# Takes environment ids, and returns each one's latest raw mask, or None if it gave no mask.
type MaskReader = Callable[[np.ndarray], list[Any]]


def added_to(spaces: Spaces) -> Spaces:
    """Returns `spaces` with an action mask added to the observation, under the key `MASK`.

    The observation's other arrays keep their order.
    """
    size, structure = spaces.action.options.sum(), spaces.observation.structure
    others = structure if isinstance(structure, dict) else {"observation": structure}
    mask = Discrete(np.zeros(size, np.int8), np.ones(size, np.int8))
    return copy.replace(spaces, observation=Space({**others, MASK: mask}))


def validate(spaces: Spaces) -> None:
    """Raises `FatalError` if the observation has a mask that does not match the action space."""
    size, observation = spaces.action.options.sum(), spaces.observation
    for path, leaf in zip(observation.paths, observation.leaves, strict=True):
        if size and path[:1] == (MASK,) and (len(path) > 1 or leaf.size != size):
            raise _wrong_size("is nested" if len(path) > 1 else f"has {leaf.size} entries", size)
    if spaces.mask is not None:
        _require_sorted(spaces.action.structure)


def flat(mask: Any, actions: ActionSpace) -> np.ndarray:
    """Returns one environment's action mask as a boolean vector, True for each legal option.

    `mask` is an array, or dicts and tuples with the structure of the action space `actions`.
    """
    flags, size = _flags(mask, actions.structure), int(actions.options.sum())
    if flags.size != size:
        raise _wrong_size(f"has {flags.size} entries", size)
    return flags


def _flags(mask: Any, actions: Any) -> np.ndarray:
    if isinstance(mask, dict):
        parts = actions if isinstance(actions, dict) else {}
        return np.concatenate([_flags(mask[key], parts.get(key)) for key in in_order(mask)])
    if isinstance(actions, tuple) and isinstance(mask, tuple | list) and len(mask) == len(actions):
        return np.concatenate(list(map(_flags, mask, actions)))
    _require_sorted(actions)
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return np.concatenate([_flags(part, None) for part in mask])
    return _legal(np.ravel(mask))


def _require_sorted(actions: Any) -> None:
    """Raises `FatalError` unless the discrete keys of each Dict action space are in sorted order.

    Otherwise a flat mask is ambiguous: it could follow the Dict's own order or the sorted order.
    """
    if isinstance(actions, dict):
        keys = [key for key, part in actions.items() if not isinstance(part, Box)]
        if keys != in_order(keys):
            raise FatalError(
                f"The {MASK} is flat, and the action space's keys {keys} are not in sorted order, "
                f"so it could be read two ways. Give a dict of masks, from info or {METHOD}(), or "
                "put the keys and the mask in sorted order."
            )
    if isinstance(actions, dict | tuple):
        for part in actions.values() if isinstance(actions, dict) else actions:
            _require_sorted(part)


def _legal(mask: np.ndarray) -> np.ndarray:
    if mask.dtype.kind in "fi" and mask.size and mask.min() < 0:
        raise FatalError(
            f"The {MASK} holds {mask.min()}. Use 1 for legal options and 0 for others."
        )
    return mask != 0


def _wrong_size(found: str, size: int) -> FatalError:
    return FatalError(
        f"The {MASK} {found}, but must be one array of {size} flags: one for each option of each "
        "discrete action."
    )


class Masked:
    """Wraps `Environments` to check that each mask leaves every discrete action a legal option.

    If `source` is given, the masks are read from it and inserted into the observations.
    """

    def __init__(
        self, envs: Any, spaces: Spaces, source: MaskReader | None, name: str, indices: range
    ) -> None:
        assert spaces.mask is not None
        self._envs, self._leaf, self._source = envs, spaces.mask, source
        self._name, self._indices, self._ages = name, indices, np.zeros(len(indices), int)
        self._actions, options = spaces.action, spaces.action.options
        self._size, self._starts = int(options.sum()), options.cumsum() - options
        self.save, self.restore = envs.save, envs.restore
        self.render, self.close = envs.render, envs.close

    def reset(self, ids: np.ndarray, rng: np.random.Generator, reseed: bool = False) -> Leaves:
        self._ages[ids] = 0
        return self._masked(self._envs.reset(ids, rng, reseed), ids, np.zeros(len(ids), bool))

    def step(self, action: Leaves) -> Step:
        step = self._envs.step(action)
        self._ages += 1
        ids, ended = np.arange(len(step.reward)), step.terminated | step.truncated
        return step._replace(observation=self._masked(step.observation, ids, ended))

    def _masked(self, leaves: Leaves, ids: np.ndarray, ended: np.ndarray) -> Leaves:
        if self._source:
            masks = np.ones((len(ids), self._size), np.int8)
            for row, mask in enumerate(self._source(ids)):
                if mask is not None:
                    masks[row] = flat(mask, self._actions)
                elif not ended[row]:
                    raise FatalError(f"info has no {MASK} on a step that does not end the episode.")
            leaves = (*leaves[: self._leaf], masks, *leaves[self._leaf :])
        legal = _legal(leaves[self._leaf].reshape(len(ids), -1))
        can_act = np.logical_or.reduceat(legal, self._starts, axis=1).all(axis=1) | ended
        if not can_act.all():
            env = ids[can_act.argmin()]
            raise FatalError(
                f"The {MASK} of {self._name} leaves a discrete action no legal option, though the "
                f"episode goes on: in environment {self._indices[env]}, {self._ages[env]} steps in."
            )
        return leaves
