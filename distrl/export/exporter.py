"""Exports policies as SavedModels in TF-Agents' format, which load without distrl."""

import json
import os
from typing import Any

import numpy as np
import tensorflow as tf

from distrl.core.environment import Arrays
from distrl.core.policy import Exploration, Policy, name_of
from distrl.core.spaces import Box, Discrete, Leaf, Spaces
from distrl.export import saved
from distrl.export.servable import Servable
from distrl.storage.files import Folder
from distrl.storage.records import GRAPH, SPECS, VARIABLES


class Exporter:
    """Writes a policy's variables into SavedModel folders, which stay loadable during an update.

    The graph is traced once. Each export replaces only the variables: an index file and its data
    files. Data file names include the number of TensorFlow checkpoint shards, so exports alternate
    between one shard and two. The new data is then written beside the old, and replacing the single
    index file switches over. No folder is renamed, which object stores cannot do.
    """

    def __init__(self, policy: Policy, spaces: Spaces, exploration: Exploration | None) -> None:
        """Traces the policy's graph. If `exploration` is None, the exported policy is greedy."""
        self._train_step = _scalar("train_step", 0, tf.int64)
        self._metadata = {
            "format_version": _scalar("format_version", saved.FORMAT_VERSION, tf.int64),
            "env_steps": _scalar("env_steps", 0, tf.int64),
            "eval_return": _scalar("eval_return", np.nan, tf.float64),
            "num_shards": _scalar("num_shards", 1, tf.int64),
            "description": _scalar(
                "description", _describe(policy, spaces, not exploration), tf.string
            ),
        }
        servable = Servable(policy, spaces, exploration)
        with saved.scratch_folder() as scratch:
            servable.save(str(scratch), self._train_step, self._metadata)
            # Loaders wait for the specs file, so it is written last.
            self._graph_files = {
                GRAPH: (scratch / GRAPH).read_bytes(),
                SPECS: servable.specs_file(),
            }
            reader = tf.train.load_checkpoint(str(scratch / VARIABLES))
            self._object_graph = reader.get_tensor(saved.OBJECT_GRAPH)
        variables = [*policy.variables, self._train_step, *self._metadata.values()]
        keys = saved.checkpoint_keys(self._object_graph)
        self._variables = {keys[name_of(variable)]: variable for variable in variables}

    def export(
        self,
        folder: Folder,
        name: str,
        train_steps: int,
        env_steps: int,
        eval_return: float,
        weights: Arrays | None = None,
    ) -> None:
        """Writes `weights`, or else the policy's current variables, to `name` within `folder`.

        `train_steps`, `env_steps` and `eval_return` are stored with the export as metadata.
        """
        before = saved.read_files(folder, name)
        num_shards = 2 if saved.read_variables(before).get("num_shards") == 1 else 1
        self._train_step.assign(train_steps)
        self._metadata["env_steps"].assign(env_steps)
        self._metadata["eval_return"].assign(eval_return)
        self._metadata["num_shards"].assign(num_shards)

        for file, data in self._variable_files(num_shards, weights or {}).items():
            folder.write(os.path.join(name, file), data)
        for file, data in self._graph_files.items():
            if before.get(file) != data:
                folder.write(os.path.join(name, file), data)

    def _variable_files(self, num_shards: int, weights: Arrays) -> dict[str, bytes]:
        """Returns the contents of a TensorFlow checkpoint by file name, with the index file last.

        The data is split over `num_shards` files. `weights` overrides the variables' values by
        name.
        """
        values = {key: weights.get(name_of(each), each) for key, each in self._variables.items()}
        tensors = {saved.OBJECT_GRAPH: self._object_graph, **values}
        with saved.scratch_folder() as scratch:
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
                checkpoint_prefixes=parts, destination_prefix=str(scratch / VARIABLES)
            )
            files = sorted(scratch.glob(f"{VARIABLES}.*"))
            return {str(file.relative_to(scratch)): file.read_bytes() for file in files}


def _describe(policy: Policy, spaces: Spaces, greedy: bool) -> str:
    """Returns, as JSON, the facts that loading and converting need and TF-Agents' specs lack."""

    def usual_range(leaf: Leaf) -> list[Any]:
        if isinstance(leaf, Discrete):
            return [bound.astype(np.int64).ravel().tolist() for bound in (leaf.low, leaf.high)]
        if isinstance(leaf, Box) and leaf.conversion:
            return [float(leaf.conversion[0].min()), float(np.add(*leaf.conversion).max())]
        return [np.clip(float(bound), -255, 255) for bound in (leaf.low.min(), leaf.high.max())]

    ranges = [
        None if index in policy.normalized else usual_range(leaf)
        for index, leaf in enumerate(spaces.observation.leaves)
    ]
    precise = [
        name
        for root, space in (("observation", spaces.observation), ("action", spaces.action))
        for name, leaf in zip(space.names(root), space.leaves, strict=True)
        if isinstance(leaf, Box) and leaf.needs_float64
    ]
    return json.dumps(
        {
            "greedy": greedy,
            "previous_reward": spaces.previous_reward,
            "ranges": ranges,
            "observation": spaces.observation.outline,
            "action": spaces.action.outline,
            "needs_float64": precise,
        }
    )


def _scalar(name: str, value: float | str, dtype: tf.DType) -> tf.Variable:
    return tf.Variable(value, dtype=dtype, name=name, trainable=False)
