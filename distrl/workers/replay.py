"""Implements the replay role, which hosts the Reverb tables until the run ends."""

import contextlib
import logging
import time

from distrl.cluster import replay_spec
from distrl.cluster.announcement_watch import AnnouncementWatch
from distrl.cluster.replay_spec import ReplaySpec
from distrl.config.cluster_config import ClusterConfig
from distrl.errors import FatalError
from distrl.replay import server
from distrl.replay.connection import connect

logger = logging.getLogger(__name__)

_LINGER_SECS = 2.0  # Gives the workers time to read that the run is over.


def serve(cluster: ClusterConfig, tables: ReplaySpec = ()) -> None:
    """Serves the message tables and the experience queues `tables` until the run ends.

    The role needs none of the run's settings, because it restarts the server whenever the learner
    announces different queues. Raises `FatalError` if the run fails.
    """
    logger.info("Serving replay on port %d.", cluster.port)
    wanted: ReplaySpec | None = tables
    while wanted is not None:
        with (
            server.serve(replay_spec.all_tables(wanted), cluster) as address,
            connect(cluster, own_server=address) as connection,
            contextlib.closing(
                AnnouncementWatch(connection, cluster.connect_timeout_secs)
            ) as watch,
        ):
            wanted = _follow(watch, wanted)
    logger.info("The run has ended.")


def _follow(watch: AnnouncementWatch, served: ReplaySpec) -> ReplaySpec | None:
    """Waits until the learner announces tables other than `served`, and returns their specs.

    Returns None if the run ends first, and raises `FatalError` if it fails.
    """
    watch.hurried = False
    while True:
        announcement = watch.read()
        if announcement.ended:
            if watch.silent_secs > _LINGER_SECS:
                if announcement.error:
                    raise FatalError(f"The run has failed: {announcement.error}")
                return None
        elif (wanted := replay_spec.from_json(announcement.tables)) != served:
            return wanted
        time.sleep(0.1)
