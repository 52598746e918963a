"""Runs the replay role, which needs no TensorFlow."""

import contextlib

from distrl.cluster.replay_spec import ReplaySpec
from distrl.config.cluster_config import ClusterConfig
from distrl.monitoring import logs
from distrl.storage.files import open_folder
from distrl.workers.replay import serve


def replay(
    stack: contextlib.ExitStack,
    cluster: ClusterConfig,
    root_dir: str | None,
    tables: ReplaySpec = (),
) -> None:
    """Runs the replay server with `tables`, and logs to `root_dir` if one is given."""
    if root_dir:
        stack.enter_context(logs.log_to(open_folder(root_dir), "replay"))
    serve(cluster, tables)
