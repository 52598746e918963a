"""Runs the replay role, which needs no TensorFlow."""

import contextlib

from distrl.core.network_config import NetworkConfig
from distrl.core.replay_spec import ReplaySpec
from distrl.monitoring import logs
from distrl.roles.replay import serve
from distrl.storage.files import open_folder


def replay(
    stack: contextlib.ExitStack,
    network: NetworkConfig,
    root_dir: str | None,
    tables: ReplaySpec = (),
) -> None:
    if root_dir:
        stack.enter_context(logs.log_to(open_folder(root_dir), "replay"))
    serve(network, tables)
