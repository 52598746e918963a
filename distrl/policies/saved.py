"""Opens exports, with TensorFlow alone."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf import config_pb2, saved_model_pb2, trackable_object_graph_pb2

from distrl.core.errors import FatalError
from distrl.core.spaces import Leaves, Space
from distrl.policies import specs
from distrl.storage import records
from distrl.storage.files import Folder
from distrl.storage.records import GRAPH, GRAPH_FILES, SPECS, VARIABLES

FORMAT_VERSION = 1
OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"

_UNREADABLE = (tf.errors.OpError, ValueError, LookupError)


def locate(folder: Folder, kind: str | None) -> str:
    """The name of an export: `folder` itself if it is one, or else that `kind` of a run's."""
    if GRAPH in folder.names_in(""):
        if kind and os.path.basename(folder.root) != os.path.basename(records.EXPORTS[kind]):
            raise FatalError(f"{folder.root} is one export. Name its run to get the {kind} policy.")
        return ""
    if not {records.CONFIG, records.POLICIES} & set(folder.names_in("")):
        raise FatalError(f"There is no run or exported policy in {folder.root}.")
    name = records.EXPORTS[kind or "greedy"]
    if kind == "best" and not folder.names_in(name):
        raise FatalError("There is no best policy: this run has had no evaluation.")
    return name


def read_metadata(folder: Folder, name: str, field: str) -> Any:
    """A field of an export's metadata, or a variable. None if it cannot be read."""
    try:
        reader = tf.train.load_checkpoint(folder.path(os.path.join(name, VARIABLES)))
        return reader.get_tensor(checkpoint_keys(reader.get_tensor(OBJECT_GRAPH))[field])
    except _UNREADABLE:
        return None


def checkpoint_keys(object_graph: bytes) -> dict[str, str]:
    """Where a checkpoint keeps each variable, by the variable's name."""
    nodes = trackable_object_graph_pb2.TrackableObjectGraph.FromString(object_graph).nodes
    return {each.full_name: each.checkpoint_key for node in nodes for each in node.attributes}


def identifiers(space: Space, root: str) -> list[str]:
    """A name for each leaf that any runtime accepts, such as `observation_left_arm_0`."""
    names: list[str] = []
    for path in space.names(root):
        name = re.sub("[^a-z0-9]", "_", path.lower())
        while name in names:
            name += "_"
        names.append(name)
    return names


def signature_names(
    observation: Space, action: Space, state_count: int, by_path: bool
) -> tuple[list[str], list[str]]:
    """The inputs and outputs of the signature `action`, as paths or else as `identifiers`."""
    names = Space.names if by_path else identifiers
    step, state, next_state = ("0/", "1/", "state/") if by_path else ("", "state_", "state_")
    inputs = [f"{step}{field}" for field in ("step_type", "reward", "discount")]
    inputs += names(observation, f"{step}observation")
    inputs += [f"{state}{i}" for i in range(state_count)]
    return inputs, names(action, "action") + [f"{next_state}{i}" for i in range(state_count)]


class LoadedPolicy:
    """An export, running on the CPU. The leaves of its spaces tell shapes and types, not bounds.

    It has a session of its own. Against `tf.saved_model.load`, that costs a fraction per call, and
    leaves the caller's TensorFlow unstarted.
    """

    def __init__(self, folder: Folder, name: str) -> None:
        self.path = folder.path(name).rstrip("/")
        if SPECS not in folder.names_in(name):
            raise FatalError(f"There is no exported policy in {self.path}.")
        version = read_metadata(folder, name, "format_version")
        if version is None:
            raise FatalError(f"Cannot load {self.path}: it is damaged, or is not distrl's.")
        records.require_version(int(version), FORMAT_VERSION, self.path)
        # What `export._describe` wrote. The first release did not.
        self.description = json.loads(read_metadata(folder, name, "description") or "{}")
        self.env_steps = int(read_metadata(folder, name, "env_steps"))
        self.uses_reward: bool = self.description.get("previous_reward", False)
        graph, text = (folder.read(os.path.join(name, file)) or b"" for file in GRAPH_FILES)
        try:
            self.observation, self.action, self.state = specs.decode(text)
            self._start(saved_model_pb2.SavedModel.FromString(graph).meta_graphs[0])
        except (*_UNREADABLE, message.Error, text_format.Error) as error:
            reason = str(error).strip().partition("\n")[0]
            raise FatalError(f"Cannot load {self.path}: {reason}") from None
        self.forget()

    def forget(self) -> None:
        self._state: Leaves = ()

    def __call__(self, observation: Any, reward: np.ndarray, first: np.ndarray) -> Any:
        """Actions for observations with leaves [B, ...]. It keeps the state between calls."""
        pairs = zip(self.observation.flatten(observation), self.observation.leaves, strict=True)
        leaves = [np.asarray(part, leaf.low.dtype) for part, leaf in pairs]
        state = self._state or self.initial_state(len(first))
        action, self._state = self.step(leaves, reward, first, state)
        return self.action.unflatten(action)

    def initial_state(self, count: int) -> Leaves:
        return tuple(np.zeros((count, *x.shape), x.low.dtype) for x in self.state.leaves)

    def step(
        self, observation: Sequence[np.ndarray], reward: Any, first: np.ndarray, state: Leaves
    ) -> tuple[Leaves, Leaves]:
        """The action and the next state. Every array is [B, ...], and of its leaf's type."""
        step_type, reward = np.array(~first, np.int32), np.asarray(reward, np.float32)
        results = self._run(step_type, reward, reward, *observation, *state)  # No discount is read.
        count = len(self.action.leaves)
        return tuple(results[:count]), tuple(results[count:])

    def _start(self, saved: Any) -> None:
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(saved.graph_def, name="")
        config = config_pb2.ConfigProto(
            device_count={"GPU": 0},
            use_per_session_threads=True,
            inter_op_parallelism_threads=1,
            intra_op_parallelism_threads=tf.config.threading.get_intra_op_parallelism_threads(),
        )
        session, saver = tf.compat.v1.Session(graph=graph, config=config), saved.saver_def
        session.run(saver.restore_op_name, {saver.filename_tensor_name: f"{self.path}/{VARIABLES}"})

        signature = saved.signature_def["action"]
        by_path = "0/step_type" in signature.inputs
        inputs, outputs = signature_names(
            self.observation, self.action, len(self.state.leaves), by_path
        )
        options = config_pb2.CallableOptions(
            feed=[signature.inputs[key].name for key in inputs],
            fetch=[signature.outputs[key].name for key in outputs],
            run_options={"inter_op_thread_pool": -1},  # On the calling thread.
        )
        self._run = session._make_callable_from_options(options)
