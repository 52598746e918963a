"""SavedModels in TF-Agents' format, which load without distrl."""

import contextlib
import os
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import trackable_object_graph_pb2
from tf_agents.policies import policy_saver, py_tf_eager_policy
from tf_agents.trajectories import time_step

from distrl.core.errors import FatalError
from distrl.core.policy import Exploration, Policy, name_of
from distrl.core.spaces import Spaces
from distrl.policies.tf_agents_policy import TFAgentsPolicy
from distrl.storage.files import Folder

FORMAT_VERSION = 1
_VARIABLES = "variables/variables"
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_GRAPH_FILES = ("saved_model.pb", policy_saver.POLICY_SPECS_PBTXT)  # The last marks it complete.


class Exporter:
    """Writes a policy's current variables into SavedModel folders that are whole at all times.

    The graph is traced once; an export replaces only the variables, an index and its data files.
    Those files carry the number of shards in their names, so exports alternate between one shard
    and two. The new data then lies beside the old, and replacing the index, a single file, makes
    the switch. This needs no rename of a folder, which object stores lack.
    """

    def __init__(self, policy: Policy, spaces: Spaces, exploration: Exploration | None) -> None:
        """With no `exploration` the export is greedy."""
        self._train_step = _scalar("train_step", 0, tf.int64)
        self._metadata = {
            "format_version": _scalar("format_version", FORMAT_VERSION, tf.int64),
            "env_steps": _scalar("env_steps", 0, tf.int64),
            "eval_return": _scalar("eval_return", np.nan, tf.float64),
            "num_shards": _scalar("num_shards", 1, tf.int64),
        }
        adapter = TFAgentsPolicy(policy, spaces, exploration)
        saver = policy_saver.PolicySaver(
            adapter, train_step=self._train_step, metadata=self._metadata
        )
        for arguments in adapter.other_signatures():
            saver.policy.action.get_concrete_function(**arguments)
        with _scratch_folder() as scratch:
            saver.save(str(scratch))
            self._graph_files = {name: (scratch / name).read_bytes() for name in _GRAPH_FILES}
            reader = tf.train.load_checkpoint(str(scratch / _VARIABLES))
            self._object_graph = reader.get_tensor(_OBJECT_GRAPH)
        variables = [*policy.variables, self._train_step, *self._metadata.values()]
        keys = _checkpoint_keys(self._object_graph)
        self._variables = {keys[name_of(variable)]: variable for variable in variables}
        self._have_graph: set[str] = set()

    def export(
        self, folder: Folder, name: str, train_steps: int, env_steps: int, eval_return: float
    ) -> None:
        num_shards = 2 if read_metadata(folder, name, "num_shards") == 1 else 1
        self._train_step.assign(train_steps)
        self._metadata["env_steps"].assign(env_steps)
        self._metadata["eval_return"].assign(eval_return)
        self._metadata["num_shards"].assign(num_shards)

        files = self._variable_files(num_shards)
        if name not in self._have_graph:
            files |= self._graph_files
        for file, data in files.items():
            folder.write(f"{name}/{file}", data)
        self._have_graph.add(name)

    def _variable_files(self, num_shards: int) -> dict[str, bytes]:
        """Data first, index last."""
        tensors = {_OBJECT_GRAPH: self._object_graph, **self._variables}
        with _scratch_folder() as scratch:
            parts = [str(scratch / f"part_{shard}") for shard in range(num_shards)]
            for shard, part in enumerate(parts):
                keys = list(tensors)[shard::num_shards]
                tf.raw_ops.SaveV2(
                    prefix=part,
                    tensor_names=keys,
                    shape_and_slices=[""] * len(keys),
                    tensors=[tf.convert_to_tensor(tensors[key]) for key in keys],
                )
            tf.raw_ops.MergeV2Checkpoints(
                checkpoint_prefixes=parts, destination_prefix=str(scratch / _VARIABLES)
            )
            files = sorted(scratch.glob(f"{_VARIABLES}.*"))
            return {str(file.relative_to(scratch)): file.read_bytes() for file in files}


def read_metadata(folder: Folder, name: str, field: str) -> Any:
    """A field of an export's metadata, or None if there is no readable export."""
    try:
        reader = tf.train.load_checkpoint(folder.path(f"{name}/{_VARIABLES}"))
        return reader.get_tensor(_checkpoint_keys(reader.get_tensor(_OBJECT_GRAPH))[field])
    except (tf.errors.OpError, ValueError, KeyError, IndexError):
        return None


class LoadedPolicy:
    """An export, opened the way TF-Agents users open it. It keeps the state between calls."""

    def __init__(self, folder: Folder, name: str) -> None:
        if policy_saver.POLICY_SPECS_PBTXT not in folder.names_in(name):
            raise FatalError(f"There is no exported policy in {folder.path(name)}.")
        try:
            self._policy = py_tf_eager_policy.SavedModelPyTFEagerPolicy(
                folder.path(name), load_specs_from_pbtxt=True, batch_time_steps=False
            )
        except (tf.errors.OpError, OSError) as error:
            reason = str(error).splitlines()[0]
            raise FatalError(f"Cannot load {folder.path(name)}: {reason}") from None
        self._state: Any = None

    def __call__(self, observation: Any, reward: np.ndarray, first: np.ndarray) -> Any:
        """Actions that the environment accepts, for observations with leaves [B, ...]."""
        if self._state is None:
            self._state = self._policy.get_initial_state(len(first))
        step_type = np.where(first, time_step.StepType.FIRST, time_step.StepType.MID)
        specs = self._policy.time_step_spec.observation
        observation = tf.nest.map_structure(lambda s, x: np.asarray(x, s.dtype), specs, observation)
        ones = np.ones(len(first), np.float32)
        step = time_step.TimeStep(step_type, reward.astype(np.float32), ones, observation)
        action, self._state, _ = self._policy.action(step, self._state)
        return tf.nest.map_structure(np.asarray, action)


def _checkpoint_keys(object_graph: bytes) -> dict[str, str]:
    """Where a checkpoint keeps each variable, by the variable's name."""
    nodes = trackable_object_graph_pb2.TrackableObjectGraph.FromString(object_graph).nodes
    return {each.full_name: each.checkpoint_key for node in nodes for each in node.attributes}


def _scalar(name: str, value: float, dtype: tf.DType) -> tf.Variable:
    return tf.Variable(value, dtype=dtype, name=name, trainable=False)


@contextlib.contextmanager
def _scratch_folder() -> Iterator[pathlib.Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="distrl-") as scratch:
            yield pathlib.Path(scratch)
    except (OSError, tf.errors.ResourceExhaustedError) as error:
        reason = os.strerror(getattr(error, "errno", None) or 28)
        raise FatalError(f"Cannot write an export in {tempfile.gettempdir()}: {reason}.") from None
