"""Turns named arrays into bytes and back, in a format that cannot hold code."""

import safetensors.numpy

from distrl.core.environment import Arrays


def pack(arrays: Arrays) -> bytes:
    # safetensors reads raw memory, so views must be made contiguous first.
    return safetensors.numpy.save({name: array.copy(order="C") for name, array in arrays.items()})


def unpack(payload: bytes) -> Arrays:
    return safetensors.numpy.load(payload)
