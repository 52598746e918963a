"""A connection to the replay server that reconnects by itself."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Mapping

from distrl.config.cluster_config import ClusterConfig
from distrl.errors import DistrlError
from distrl.replay.items import Column, Items
from distrl.replay.link import Link, Subscription
from distrl.replay.security import access
from distrl.system import threads
from distrl.system.clock import AwakeClock

logger = logging.getLogger(__name__)

_SILENCE_SECS = 5.0
_TICK_SECS = 0.05
_QUIET_SECS = 8.0  # A server on a busy machine can take this long to start, so no warning is due.


class Connection:
    """Keeps a `Link` open through restarts and outages of the server.

    Writes never block: what is written while the link is down is dropped, as the protocol allows. A
    link counts as alive while items arrive on it. Once a learner runs, its announcement ensures
    that they do.
    """

    def __init__(self, address: str, timeout_secs: float, open_link: Callable[[], Link]) -> None:
        """Starts connecting in the background, and gives up after `timeout_secs` without a link.

        `address` is the server's name in messages to the user. `open_link` may raise `OSError`.
        """
        self.address, self._timeout_secs, self._open_link = address, timeout_secs, open_link
        self.connected = threading.Event()
        self._link: Link | None = None
        self._subscriptions: dict[str, Subscription] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._clock = AwakeClock()
        self._problem = "it does not answer"
        self._last_connected = 0.0
        self._reminded = 0.0
        threads.start(self._maintain)
        threads.repeat(self._enforce_deadline, 0.25, self._closed)

    def subscribe(self, subscription: Subscription) -> None:
        """Starts reading a table, on the current link and on every later one."""
        with self._lock:
            self._subscriptions[subscription.table] = subscription
            if self._link:
                self._link.read(subscription)

    def unsubscribe(self, table: str) -> None:
        """Stops reading `table`, which must have a subscription."""
        with self._lock:
            del self._subscriptions[table]
            if self._link:
                self._link.stop_reading(table)

    def write(self, stream: str, columns: Mapping[str, Column], items: Items) -> None:
        """Queues one Reverb item for each table in `items`, or drops them if the link is down.

        `items` names the `columns` that each table gets. Writes with the same `stream` name arrive
        in order.
        """
        if link := self._link:
            link.write(stream, columns, items)

    def flush(self, timeout_secs: float) -> None:
        """Waits up to `timeout_secs` for the server to confirm the writes on the current link."""
        if link := self._link:
            link.flush(timeout_secs)

    def table_sizes(self) -> dict[str, int]:
        """Returns the number of items in each table, or {} while the server is unreachable."""
        with contextlib.suppress(TimeoutError):
            if link := self._link:
                return link.table_sizes()
        return {}

    def close(self) -> None:
        """Tells the background threads to close the link and stop. Does not flush or wait."""
        self._closed.set()

    def _maintain(self) -> None:
        while not self._closed.is_set():
            try:
                link = self._open_link()
            except OSError as error:
                self._problem = (error.strerror or str(error)).lower()
                self._closed.wait(_TICK_SECS if self._clock() < _SILENCE_SECS else 0.5)
                continue
            with self._lock:
                self._link = link
                for subscription in self._subscriptions.values():
                    link.read(subscription)
            self.connected.set()
            logger.debug("Connected to %s.", self.address)
            self._wait_until_lost(link)
            logger.debug("Closing the link to %s.", self.address)
            self.connected.clear()
            with self._lock:
                self._link = None
            link.close()

    def _wait_until_lost(self, link: Link) -> None:
        items_read, last_heard = 0, self._clock()
        while not self._closed.wait(0.25) and not link.broken:
            self._last_connected = now = self._clock()
            if link.items_read != items_read:
                items_read, last_heard = link.items_read, now
            elif now - last_heard > _SILENCE_SECS:
                return

    def _enforce_deadline(self) -> None:
        now = self._clock()
        waited = now - self._last_connected
        if waited > self._timeout_secs and not self.connected.is_set():
            raise DistrlError(
                f"Gave up on the replay server at {self.address} after {self._timeout_secs:g} s "
                f"(--connect_timeout_secs): {self._problem}."
            )
        if waited > _QUIET_SECS and now > self._reminded:
            self._reminded = now + 30
            logger.warning("Waiting for the replay server at %s: %s.", self.address, self._problem)


@contextlib.contextmanager
def connect(cluster: ClusterConfig, own_server: str | None = None) -> Iterator[Connection]:
    """Yields a connection to the server that `cluster` names, and closes it afterwards.

    A process that hosts the server passes the address from `server.serve` as `own_server`, and
    connects to it directly.
    """

    def open_link() -> Link:
        if own_server:
            return Link(own_server, None)
        return Link(access.check(cluster.cluster_key, cluster.address), cluster.cluster_key)

    connection = Connection(cluster.address, cluster.connect_timeout_secs, open_link)
    with contextlib.closing(connection):
        yield connection
