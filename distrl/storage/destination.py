"""A file that the user asked a command to write."""

import os
import re

from distrl.errors import FatalError
from distrl.storage.files import open_folder

# How each kind of file begins.
_HEADERS = {"mp4": rb"....ftyp", "onnx": rb"\x08.\x12.tf2onnx", "tflite": rb"....TFL3"}


class Destination:
    """Is refused at once if it cannot be written, or holds a file of another `kind`."""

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
        self._folder.write(self._name, data)
