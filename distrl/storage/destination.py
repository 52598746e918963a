"""Checks and writes an output file that the user named, such as a video or a converted model."""

import os
import re

from distrl.errors import FatalError
from distrl.storage.files import open_folder

# Patterns that match the first bytes of each kind of file.
_HEADERS = {"mp4": rb"....ftyp", "onnx": rb"\x08.\x12.tf2onnx", "tflite": rb"....TFL3"}


class Destination:
    """An output file that is checked on construction, before the work that produces its content.

    Raises FatalError if `path` does not end in `kind` (mp4, onnx or tflite), cannot be written, or
    holds another kind of file. `flag` names the setting in error messages.
    """

    def __init__(self, path: str, kind: str, flag: str) -> None:
        if not path.lower().endswith(f".{kind}"):
            raise FatalError(f"{flag} must end in .{kind}, and {path!r} does not.")
        root, self._name = os.path.split(path)
        self._folder = folder = open_folder(root)
        self.path = folder.path(self._name)
        old = folder.read(self._name)
        if old and not re.match(_HEADERS[kind], old, re.DOTALL):
            raise FatalError(f"{self.path} exists, and is not a file that {flag} writes. Move it.")
        trial = f".{self._name}.trial"
        try:
            folder.write(trial, b"")
        except FatalError as error:
            raise FatalError(str(error).replace(trial, self._name)) from None
        folder.remove(trial)

    def write(self, data: bytes) -> None:
        """Replaces the file's content with `data`, atomically."""
        self._folder.write(self._name, data)
