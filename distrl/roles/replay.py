"""The replay role: hosts the tables until the run ends."""

import contextlib
import logging
import time

from distrl.core import replay_spec
from distrl.core.errors import FatalError
from distrl.core.network_config import NetworkConfig
from distrl.core.replay_spec import ReplaySpec
from distrl.replay import server
from distrl.replay.connection import connect
from distrl.roles.bulletin_watch import BulletinWatch

logger = logging.getLogger(__name__)

_LINGER_SECS = 2.0  # For workers that have yet to read that the run is over.


def serve(network: NetworkConfig, tables: ReplaySpec = ()) -> None:
    """Needs no settings of the run: it starts over with the tables that the learner asks for."""
    logger.info("Serving replay on port %d.", network.port)
    wanted: ReplaySpec | None = tables
    while wanted is not None:
        with (
            server.serve(wanted, network) as address,
            connect(network, own_server=address) as connection,
            contextlib.closing(BulletinWatch(connection, network.connect_timeout_secs)) as watch,
        ):
            wanted = _follow(watch, wanted)
    logger.info("The run has ended.")


def _follow(watch: BulletinWatch, served: ReplaySpec) -> ReplaySpec | None:
    """Returns other tables to serve, or None once the run is over."""
    watch.hurried = False
    while True:
        bulletin = watch.read()
        if bulletin.ended:
            if watch.silent_secs > _LINGER_SECS:
                if bulletin.error:
                    raise FatalError(f"The run has failed: {bulletin.error}")
                return None
        elif (wanted := replay_spec.from_json(bulletin.tables)) != served:
            return wanted
        time.sleep(0.1)
