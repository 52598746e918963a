"""Finds, reads and runs exported policies. It needs TensorFlow but not TF-Agents."""

import contextlib
import errno
import json
import os
import pathlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf import config_pb2, saved_model_pb2, trackable_object_graph_pb2

from distrl.core.spaces import Leaves, Space
from distrl.errors import FatalError
from distrl.export import screening, specs
from distrl.storage import records
from distrl.storage.files import Folder
from distrl.storage.records import GRAPH, GRAPH_FILES, SPECS, VARIABLES

FORMAT_VERSION = 1
OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"

_UNREADABLE = (tf.errors.OpError, ValueError, LookupError, SyntaxError)

type Files = dict[str, bytes]  # File contents, by path within an export.


def locate(folder: Folder, kind: str | None) -> str:
    """Returns the path of an export within `folder`, or "" if `folder` is itself an export.

    In a run folder, `kind` selects the "greedy" (default), "collect" or "best" policy.
    """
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


def read_files(folder: Folder, name: str) -> Files:
    """Returns the contents, by relative path, of the files of the export `name` in `folder`.

    They belong to one version, even while training replaces the export.
    """
    variables = folder.names_in(os.path.join(name, "variables"))
    # Read the index first: the data files that it refers to survive the next export.
    names = [f"variables/{file}" for file in reversed(variables) if not file.startswith(".")]
    found = {file: folder.read(os.path.join(name, file)) for file in (*names, *GRAPH_FILES)}
    return {file: data for file, data in found.items() if data is not None}


@contextlib.contextmanager
def unpacked(files: Files) -> Iterator[str]:
    """Writes `files` to a temporary folder, and yields its path for TensorFlow to open.

    TensorFlow cannot be given the user's own path, since it reads brackets as a glob pattern.
    """
    with scratch_folder() as scratch:
        (scratch / "variables").mkdir()
        for name, data in files.items():
            (scratch / name).write_bytes(data)
        yield str(scratch)


@contextlib.contextmanager
def scratch_folder() -> Iterator[pathlib.Path]:
    """Yields a temporary folder. An I/O error within the block becomes a `FatalError`."""
    try:
        with tempfile.TemporaryDirectory(prefix="distrl-") as scratch:
            yield pathlib.Path(scratch)
    except (OSError, tf.errors.ResourceExhaustedError) as error:
        reason = os.strerror(getattr(error, "errno", None) or errno.ENOSPC)
        raise FatalError(f"Cannot write an export in {tempfile.gettempdir()}: {reason}.") from None


def read_variables(files: Files) -> dict[str, Any]:
    """Returns an export's weights and metadata by name, or {} if it is damaged or incomplete."""
    if not all(map(files.get, GRAPH_FILES)):
        return {}
    with unpacked(files) as path, contextlib.suppress(*_UNREADABLE):
        reader = tf.train.load_checkpoint(f"{path}/{VARIABLES}")
        keys = checkpoint_keys(reader.get_tensor(OBJECT_GRAPH))
        return {name: reader.get_tensor(key) for name, key in keys.items()}
    return {}


def checkpoint_keys(object_graph: bytes) -> dict[str, str]:
    """Returns the checkpoint key of each variable, by the variable's name.

    `object_graph` is the serialized `TrackableObjectGraph` that a TensorFlow checkpoint holds.
    """
    nodes = trackable_object_graph_pb2.TrackableObjectGraph.FromString(object_graph).nodes
    return {each.full_name: each.checkpoint_key for node in nodes for each in node.attributes}


def identifiers(space: Space, root: str) -> list[str]:
    """Returns a unique name, valid in any runtime, for each array in `space`.

    Each starts with `root`, as `observation_left_arm_0` does for the root "observation".
    """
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
    """Returns the input and output tensor names of the SavedModel's `action` signature.

    `state_count` is the number of tensors in the policy's state. With `by_path` the names are
    paths, such as `0/observation/arm`, and otherwise identifiers, such as `observation_arm`.
    """
    names = Space.names if by_path else identifiers
    step, state, next_state = ("0/", "1/", "state/") if by_path else ("", "state_", "state_")
    inputs = [f"{step}{field}" for field in ("step_type", "reward", "discount")]
    inputs += names(observation, f"{step}observation")
    inputs += [f"{state}{i}" for i in range(state_count)]
    return inputs, names(action, "action") + [f"{next_state}{i}" for i in range(state_count)]


class LoadedPolicy:
    """Runs an exported policy on the CPU. Its spaces give shapes and dtypes, but not bounds.

    The policy has its own TensorFlow session. A call then costs a fraction of one through
    `tf.saved_model.load`, and the caller's TensorFlow runtime stays uninitialized.
    """

    def __init__(self, folder: Folder, name: str) -> None:
        self.path = folder.path(name).rstrip("/")
        if SPECS not in folder.names_in(name):
            raise FatalError(f"There is no exported policy in {self.path}.")
        self.files = read_files(folder, name)
        self.variables = variables = read_variables(self.files)
        if "format_version" not in variables:
            raise FatalError(f"Cannot load {self.path}: it is damaged, or is not distrl's.")
        records.require_version(int(variables["format_version"]), FORMAT_VERSION, self.path)
        # `exporter._describe` writes this. Exports from the first release lack it.
        self.description = json.loads(variables.get("description", "{}"))
        self.env_steps = int(variables["env_steps"])
        self.clock = self.env_steps or int(variables["train_step"])  # See `TrainState.clock`.
        self.uses_reward: bool = self.description.get("previous_reward", False)
        try:
            observation, action, self.state = specs.decode(self.files[SPECS])
            self.observation = specs.with_own_keys(observation, self.description.get("observation"))
            self.action = specs.with_own_keys(action, self.description.get("action"))
            self.files[GRAPH] = screening.screened(self.files[GRAPH])
            self._start(saved_model_pb2.SavedModel.FromString(self.files[GRAPH]).meta_graphs[0])
        except (*_UNREADABLE, message.Error, text_format.Error) as error:
            reason = str(error).strip().partition("\n")[0]
            raise FatalError(f"Cannot load {self.path}: {reason}") from None
        self.forget()

    def forget(self) -> None:
        """Clears the recurrent state that is kept between calls, as before the first call."""
        self._state: Leaves = ()

    def __call__(self, observation: Any, reward: np.ndarray, first: np.ndarray) -> Any:
        """Returns actions for a batch of B observations, and keeps the policy's recurrent state.

        Both have the structure of their spaces, with arrays [B, ...]. `reward` [B] is that of the
        previous step. `first` [B] is True where an episode starts.
        """
        pairs = zip(self.observation.flatten(observation), self.observation.leaves, strict=True)
        leaves = [np.asarray(part, leaf.low.dtype) for part, leaf in pairs]
        state = self._state or self.initial_state(len(first))
        action, self._state = self.step(leaves, reward, first, state)
        return self.action.unflatten(action)

    def initial_state(self, count: int) -> Leaves:
        """Returns the zero state of `count` environments, with each part [count, ...]."""
        return tuple(np.zeros((count, *x.shape), x.low.dtype) for x in self.state.leaves)

    def step(
        self, observation: Sequence[np.ndarray], reward: Any, first: np.ndarray, state: Leaves
    ) -> tuple[Leaves, Leaves]:
        """Returns the action's arrays and the next recurrent state, without using the kept state.

        `reward` is that of the previous step, and `first` is True where an episode starts. Every
        array has one row per environment. Those of `observation` and `state` need their spaces'
        dtypes.
        """
        step_type, reward = np.array(~first, np.int32), np.asarray(reward, np.float32)
        # The policy ignores the discount, so the reward is passed in its place.
        results = self._run(step_type, reward, reward, *observation, *state)
        count = len(self.action.leaves)
        # Copy the action, because it may share memory with the previous action in the state.
        return tuple(map(np.copy, results[:count])), tuple(results[count:])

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
        with unpacked(self.files) as path:
            session.run(saver.restore_op_name, {saver.filename_tensor_name: f"{path}/{VARIABLES}"})

        signature = saved.signature_def["action"]
        by_path = "0/step_type" in signature.inputs
        inputs, outputs = signature_names(
            self.observation, self.action, len(self.state.leaves), by_path
        )
        options = config_pb2.CallableOptions(
            feed=[signature.inputs[key].name for key in inputs],
            fetch=[signature.outputs[key].name for key in outputs],
            run_options={"inter_op_thread_pool": -1},  # Runs on the calling thread.
        )
        self._run = session._make_callable_from_options(options)
