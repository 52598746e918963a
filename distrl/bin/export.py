"""Convert a policy to TFLite or ONNX, for machines without TensorFlow."""

import copy
import dataclasses
import importlib.util
import sys

from distrl.bin.flags import ROOT_DIR, Command, Given, section
from distrl.config import settings
from distrl.config.settings import setting
from distrl.errors import FatalError
from distrl.launch import runtime

_NEEDED = {"tflite": ("ai_edge_litert",), "onnx": ("tf2onnx", "onnxruntime")}


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `distrl export`, in the order of the arguments of `commands.export.convert`."""

    format: str | None = setting(
        None, "The format to convert to: tflite or onnx.", choices=("tflite", "onnx")
    )
    policy: str | None = setting(
        None,
        "The policy to convert: greedy (the latest) or best (the one with the highest evaluation "
        "return). Unset: greedy.",
        choices=("greedy", "best"),
    )
    out: str | None = setting(
        None, "The file to write. Unset: a file beside the policy's SavedModel."
    )


def main(given: Given) -> None:
    options = Options(**settings.pick(Options, given))
    kind = options.format
    if kind and not all(map(importlib.util.find_spec, _NEEDED[kind])):
        raise FatalError(f"--format={kind} needs the {kind} extra: pip install '.[{kind}]'.")
    runtime.run(
        "distrl.commands.export", "convert", given["root_dir"], *dataclasses.astuple(options)
    )


_ROOT_DIR = copy.replace(ROOT_DIR, help="The run folder, or the folder of one SavedModel.")
COMMAND = Command(
    "export", __doc__, {"Flags": [_ROOT_DIR, *section(Options)]}, main, ("root_dir", "format")
)

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
