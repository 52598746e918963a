"""Checks that a SavedModel, which may be untrusted, does nothing but compute.

TensorFlow has operations that read and write files, call Python and open connections.
"""

import itertools
import re

from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import op_def_registry

_SAVING = ("SaveV2", "MergeV2Checkpoints")  # In every SavedModel, but not needed to act.
_HARMLESS_STATEFUL = re.compile(
    r"VarHandleOp|VarIsInitializedOp|(Read|Assign\w*)VariableOp|DisableCopyOnRead|RestoreV2"
    r"|ResourceGather(Nd)?|StatefulPartitionedCall|While|If|Case|Assert|Random\w+"
)
_HARMFUL = re.compile(r"ReadFile|MatchingFiles|ImmutableConst|PyFunc|Debug|Dataset|Xla|Abort|^_")


def screened(graph: bytes) -> bytes:
    """Returns the bytes of a `saved_model.pb` with its checkpoint-writing operations disabled.

    Raises `ValueError` if the file holds no graph, or any other operation that could do harm.
    """
    model = saved_model_pb2.SavedModel.FromString(graph)
    if not model.meta_graphs:
        raise ValueError("its saved_model.pb is damaged: it holds no graph.")
    for definition in (each.graph_def for each in model.meta_graphs):
        functions = {each.signature.name: each.node_def for each in definition.library.function}
        for node in itertools.chain(definition.node, *functions.values()):
            known = op_def_registry.get(node.op)
            if node.op in _SAVING:
                node.op, node.input[:] = "NoOp", []
                node.attr.clear()
            elif known and (
                _HARMFUL.search(node.op)
                or (known.is_stateful and not _HARMLESS_STATEFUL.fullmatch(node.op))
            ):
                raise ValueError(f"it holds the operation {node.op}, which does more than compute.")
    return model.SerializeToString()
