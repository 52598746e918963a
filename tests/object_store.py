"""Runs distrl with `file://` behaving as an object store: `python -m tests.object_store ...`.

A rename is a copy and then a removal, and a file shows what was written only once it is closed.
"""

import contextlib
import io
import os
import pathlib
import sys

from distrl.bin import main
from distrl.launch import runtime


@contextlib.contextmanager
def open_object(url, mode):
    path = pathlib.Path(url.removeprefix("file://"))
    stream = io.BytesIO(path.read_bytes() if mode != "wb" and path.exists() else b"")
    stream.seek(0, io.SEEK_END if mode == "ab" else io.SEEK_SET)
    yield stream
    if mode != "rb":
        upload = pathlib.Path(f"upload-{os.getpid()}-{id(stream)}")
        upload.write_bytes(stream.getvalue())
        upload.replace(path)


def rename(source, destination, overwrite):
    with open_object(source, "rb") as old, open_object(destination, "wb") as new:
        new.write(old.getvalue())
    os.remove(source.removeprefix("file://"))


def for_the_store(fake, real):
    return lambda path, *args, **kwargs: (fake if "://" in path else real)(path, *args, **kwargs)


if __name__ == "__main__":
    arguments = sys.argv.copy()
    runtime.prepare()
    gfile = runtime.load("tensorflow").io.gfile
    for name, fake in {"GFile": open_object, "rename": rename}.items():
        setattr(gfile, name, for_the_store(fake, getattr(gfile, name)))
    sys.argv = arguments
    main.main()
