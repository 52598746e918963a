"""Describes the bytes of a stored sequence, so that sequences can gain and lose fields.

A row is one environment's sequence, with the bytes of all its columns end to end. Rows are stored
with their layout, and converted to that of the running release when they are read.
"""

import json
import math
from typing import NamedTuple

import numpy as np

from distrl.core.sequence_batch import SequenceBatch

# The fields of the rows that were stored without a layout, up to run-folder format 3.
_ORIGINAL_FIELDS = {
    "observation",
    "action",
    "log_prob",
    "reward",
    "terminated",
    "truncated",
    "final_observation",
    "state",
}


class _Column(NamedTuple):
    name: str
    dtype: str
    shape: list[int]  # [T, ...], for one environment.

    @property
    def size(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape)


def describe(example: SequenceBatch) -> np.ndarray:
    """Returns the layout of `example.to_rows()` as JSON, in an array of bytes."""
    return np.frombuffer(json.dumps(_columns(example)).encode(), np.uint8)


def convert(rows: np.ndarray, layout: np.ndarray | None, example: SequenceBatch) -> np.ndarray:
    """Returns `rows` [N, bytes], which were stored with `layout`, in the layout of `example`.

    A column that the rows lack takes the values of the first environment in `example`. Raises
    `ValueError` if a column has another type or shape, or if the rows do not fit their layout.
    `layout` is from `describe`, or None for rows that an early release stored without one.
    """
    wanted = _columns(example)
    if layout is None:
        stored = [each for each in wanted if each.name.rstrip("_0123456789") in _ORIGINAL_FIELDS]
    else:
        stored = list(map(_Column._make, json.loads(layout.tobytes())))
    if (size := sum(each.size for each in stored)) != rows.shape[1]:
        raise ValueError(f"its rows have {rows.shape[1]} bytes, where {size} were expected")
    if stored == wanted:
        return rows
    for ours in wanted:
        if any(theirs.name == ours.name and theirs != ours for theirs in stored):
            raise ValueError(f"its {ours.name} is not {ours.dtype} of shape {ours.shape}")
    defaults = np.repeat(example.to_rows()[:1], len(rows), axis=0)
    parts = _split(defaults, wanted) | _split(rows, stored)
    return np.concatenate([parts[each.name] for each in wanted], axis=1)


def _columns(example: SequenceBatch) -> list[_Column]:
    columns = example.columns().items()
    return [_Column(name, array.dtype.name, list(array[:, 0].shape)) for name, array in columns]


def _split(rows: np.ndarray, columns: list[_Column]) -> dict[str, np.ndarray]:
    parts = np.split(rows, np.cumsum([each.size for each in columns])[:-1], axis=1)
    return {each.name: part for each, part in zip(columns, parts, strict=True)}
