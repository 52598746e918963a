"""Converts columns to Reverb's items and back, in the format that Reverb's own client uses.

Each column of an item is one chunk of one step: the whole array, compressed with Snappy.
"""

import itertools
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import cramjam
import numpy as np

from distrl.replay.messages import InsertRequest

type Column = np.ndarray | bytes
type Items = Mapping[str, Sequence[str]]  # For each table, the names of its item's columns.

# The numbers of TensorFlow's `DataType`.
_STRING = 7
_DTYPES: dict[int, np.dtype] = {
    1: np.dtype("float32"),
    2: np.dtype("float64"),
    3: np.dtype("int32"),
    4: np.dtype("uint8"),
    5: np.dtype("int16"),
    6: np.dtype("int8"),
    9: np.dtype("int64"),
    10: np.dtype("bool"),
    17: np.dtype("uint16"),
    19: np.dtype("float16"),
    22: np.dtype("uint32"),
    23: np.dtype("uint64"),
}
_DTYPE_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}


class Encoder:
    """Serializes the requests of one gRPC stream that inserts items into Reverb.

    The server keeps the last `bytes` value that was sent under each column's name. Weights that go
    to many actors are therefore uploaded to the server only once.
    """

    def __init__(self) -> None:
        self._episode = secrets.randbits(63)
        self._keys = itertools.count(self._episode)  # Unique among all writers, as Reverb needs.
        self._kept: dict[str, tuple[bytes, int]] = {}  # The value and its chunk's key, by name.

    def request(self, writes: Iterable[tuple[Mapping[str, Column], Items]]) -> bytes:
        """Returns one serialized `InsertRequest` that holds the items of all `writes`.

        Each write pairs the columns, by name, with the column names that each table's item gets.
        """
        request = InsertRequest()
        for columns, items in writes:
            keys = {name: self._chunk(request, name, value) for name, value in columns.items()}
            for table, names in items.items():
                item = request.items.add(key=next(self._keys), table=table, priority=1.0)
                for name in names:
                    column = item.trajectory.columns.add(squeeze=True)
                    column.slices.add(chunk_key=keys[name], length=1)
        request.keep_chunk_keys.extend(key for _, key in self._kept.values())
        return request.SerializeToString()

    def _chunk(self, request: Any, name: str, value: Column) -> int:
        """Returns the key of a Reverb chunk (a stored tensor) with `value` for the column `name`.

        Adds the chunk to `request`, unless the server still has it from an earlier write.
        """
        if (kept := self._kept.get(name)) and kept[0] is value:
            return kept[1]
        chunk = request.chunks.add(key=next(self._keys), num_tensors=1)
        chunk.steps.episode = self._episode
        tensor = chunk.data.tensors.add()
        tensor.shape.dimensions.add(size=1)
        if isinstance(value, bytes):
            tensor.dtype = _STRING
            tensor.strings.append(value)
            self._kept[name] = value, chunk.key
        else:
            tensor.dtype = _DTYPE_NUMBERS[value.dtype]
            for size in value.shape:
                tensor.shape.dimensions.add(size=size)
            tensor.content = bytes(cramjam.snappy.compress_raw(value.ravel().view(np.uint8)))
        return chunk.key


def decode(responses: Iterable[Any]) -> Iterator[list[Column]]:
    """Yields the list of columns of each item in Reverb's `SampleResponse` messages.

    A large item spans several responses.
    """
    entries: list[Any] = []
    for entry in (entry for response in responses for entry in response.entries):
        entries.append(entry)
        if entry.last:
            chunks = {chunk.key: chunk for each in entries for chunk in each.chunks}
            columns = entries[0].info.item.trajectory.columns
            entries = []
            yield [_column(chunks[each.slices[0].chunk_key].data.tensors[0]) for each in columns]


def _column(tensor: Any) -> Column:
    if tensor.dtype == _STRING:
        if tensor.strings:
            return tensor.strings[0]
        # Reverb's own client prefixes a string with its varint length, which ends in a byte < 128.
        return tensor.content.lstrip(bytes(range(128, 256)))[1:]
    array = np.empty([each.size for each in tensor.shape.dimensions[1:]], _DTYPES[tensor.dtype])
    cramjam.snappy.decompress_raw_into(tensor.content, array.ravel().view(np.uint8))
    return array
