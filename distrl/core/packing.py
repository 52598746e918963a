"""Turns named arrays into bytes and back, in a format that cannot hold code."""

import safetensors.numpy

from distrl.core.environment import Arrays


def pack(arrays: Arrays) -> bytes:
    """Returns `arrays` as bytes in the safetensors format."""
    # safetensors reads raw memory, so views must be made contiguous first.
    return safetensors.numpy.save({name: array.copy(order="C") for name, array in arrays.items()})


def unpack(payload: bytes) -> Arrays:
    """Returns the arrays that `pack` turned into `payload`."""
    return safetensors.numpy.load(payload)
