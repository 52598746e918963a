"""Writes and runs TFLite and ONNX models, the formats that need no TensorFlow to run."""

import re
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from distrl.errors import FatalError
from distrl.export.portable import Arrays, Portable

_ONNX_OPSET = 17


class Format(NamedTuple):
    """A model file format. `write` serializes a policy, and `open` makes the bytes callable."""

    write: Callable[[Portable], bytes]
    open: Callable[[bytes], Callable[[Arrays], Arrays]]
    batch_size: int | None  # None if the model accepts any batch size.


def _write_tflite(portable: Portable) -> bytes:
    function = portable.function.get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    try:
        return converter.convert()
    except ConverterError as error:
        missing = re.findall(r"error: .*?'tf\.(\w+)'", str(error))
        raise _lacks("TFLite", missing or ["an operation"]) from None


def _open_tflite(model: bytes) -> Callable[[Arrays], Arrays]:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(model_content=model).get_signature_runner()
    return lambda inputs: run(**inputs)


def _write_onnx(portable: Portable) -> bytes:
    import tf2onnx

    specs = list(portable.inputs.values())
    model, _ = tf2onnx.convert.from_function(portable.function, specs, _ONNX_OPSET)
    known = tf2onnx.schemas.get_schema
    if missing := [
        n.op_type for n in model.graph.node if not known(n.op_type, _ONNX_OPSET, n.domain)
    ]:
        raise _lacks("ONNX", missing)
    # Order the outputs as `distrl export` prints them, and give every batch axis the same name.
    model.graph.output.sort(key=lambda output: list(portable.outputs).index(output.name))
    for each in (*model.graph.input, *model.graph.output):
        each.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model.SerializeToString()


def _open_onnx(model: bytes) -> Callable[[Arrays], Arrays]:
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _lacks(name: str, operations: list[str]) -> FatalError:
    return FatalError(f"The policy uses {', '.join(sorted(set(operations)))}, which {name} lacks.")


FORMATS = {
    "tflite": Format(_write_tflite, _open_tflite, 1),  # TFLite delegates need fixed shapes.
    "onnx": Format(_write_onnx, _open_onnx, None),
}
