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
    """Runs the replay server until the run ends, starting with the experience queues `tables`.

    It logs to the run folder `root_dir`, if given. `stack` collects the cleanup to run at exit.
    """
    if root_dir:
        stack.enter_context(logs.log_to(open_folder(root_dir), "replay"))
    serve(cluster, tables)
