"""The messages of Reverb's gRPC protocol that distrl uses, with only the fields that it needs.

Reverb's own Python package cannot be installed beside distrl. The wire format identifies fields by
number, so only the numbers and types below must match Reverb 0.14 and TensorFlow's `TensorProto`.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE = "/deepmind.reverb.ReverbService"

# Each field has a number and a type. A type in a list is repeated.
_SCHEMA: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Dimension": {"size": (1, "int64")},
    "Shape": {"dimensions": (2, ["Dimension"])},
    "Tensor": {
        "dtype": (1, "int32"),
        "shape": (2, "Shape"),
        "content": (4, "bytes"),
        "strings": (8, ["bytes"]),
    },
    "ChunkData": {"tensors": (1, ["Tensor"])},
    "StepRange": {"episode": (1, "uint64")},
    "Chunk": {
        "key": (1, "uint64"),
        "steps": (2, "StepRange"),
        "data": (5, "ChunkData"),
        "num_tensors": (6, "int32"),
    },
    "Slice": {"chunk_key": (1, "uint64"), "length": (3, "int32")},
    "Column": {"slices": (1, ["Slice"]), "squeeze": (2, "bool")},
    "Trajectory": {"columns": (1, ["Column"])},
    "Item": {
        "key": (1, "uint64"),
        "table": (2, "string"),
        "priority": (5, "double"),
        "trajectory": (8, "Trajectory"),
    },
    "InsertRequest": {
        "chunks": (1, ["Chunk"]),
        "items": (2, ["Item"]),
        "keep_chunk_keys": (3, ["uint64"]),
    },
    "Timeout": {"milliseconds": (1, "int64")},
    "SampleRequest": {"table": (1, "string"), "count": (2, "int64"), "wait": (3, "Timeout")},
    "SampleInfo": {"item": (1, "Item")},
    "SampleEntry": {"info": (1, "SampleInfo"), "chunks": (2, ["Chunk"]), "last": (3, "bool")},
    "SampleResponse": {"entries": (1, ["SampleEntry"])},
    "TableInfo": {"size": (7, "int64"), "name": (8, "string")},
    "ServerInfo": {"tables": (2, ["TableInfo"])},
}


def _classes() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="reverb", syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field_name, (number, kind) in fields.items():
            added = message.field.add(name=field_name, number=number, label=field.LABEL_OPTIONAL)
            if isinstance(kind, list):
                (kind,), added.label = kind, field.LABEL_REPEATED
            if kind in _SCHEMA:
                added.type, added.type_name = field.TYPE_MESSAGE, kind
            else:
                added.type = field.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _classes()
InsertRequest = _CLASSES["InsertRequest"]
SampleRequest = _CLASSES["SampleRequest"]
SampleResponse = _CLASSES["SampleResponse"]
ServerInfo = _CLASSES["ServerInfo"]
