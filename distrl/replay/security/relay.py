"""Accepts connections, and copies their bytes to and from a server's Unix socket."""

import contextlib
import logging
import select
import socket
import ssl
import threading
from collections.abc import Callable, Iterator

from distrl.system import threads

logger = logging.getLogger(__name__)

HANDSHAKE_SECS = 5.0
CHUNK_BYTES = 256 * 1024


@contextlib.contextmanager
def accepting(listener: socket.socket, handle: Callable[[socket.socket], None]) -> Iterator[None]:
    """Accepts connections while the block runs, and calls `handle` on each in its own thread."""
    closed = threading.Event()

    def serve(connection: socket.socket) -> None:
        try:
            with connection:
                handle(connection)
        except OSError as error:
            logger.debug("A connection ended: %s", error)

    def accept() -> None:
        while not closed.is_set():
            try:
                connection, _ = listener.accept()
            except OSError:
                closed.wait(0.1)  # The listener is closed, or descriptors have run out for now.
            else:
                threads.start(lambda connection=connection: serve(connection))  # type: ignore[misc]

    threads.start(accept)
    with listener:
        try:
            yield
        finally:
            closed.set()
            listener.shutdown(socket.SHUT_RDWR)


def forward(client: socket.socket, server_path: str, silence_secs: float | None) -> None:
    """Relays bytes between `client` and the Unix socket at `server_path`.

    Returns when either side closes, or when both have been silent for `silence_secs`, if given.
    """
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    with socket.socket(socket.AF_UNIX) as server:
        server.settimeout(HANDSHAKE_SECS)
        server.connect(server_path)
        _copy(client, server, silence_secs)


def _copy(client: socket.socket, server: socket.socket, silence_secs: float | None) -> None:
    """Copies both ways until either side closes, holding at most one chunk each way.

    One thread does both, since a TLS connection must not be used by two at once.
    """
    other = {client: server, server: client}
    unsent = {client: memoryview(b""), server: memoryview(b"")}
    poller = select.poll()
    for side in other:
        side.setblocking(False)
    while True:
        for side in other:
            wanted = 0 if unsent[other[side]] else select.POLLIN
            poller.register(side, wanted | (select.POLLOUT if unsent[side] else 0))
        events = dict(poller.poll(silence_secs and silence_secs * 1000))
        if not events or any(event & select.POLLERR for event in events.values()):
            return
        for source, sink in other.items():
            try:
                if not unsent[sink] and source.fileno() in events:
                    unsent[sink] = memoryview(source.recv(CHUNK_BYTES))
                    if not unsent[sink]:
                        return
                if unsent[sink]:
                    unsent[sink] = unsent[sink][sink.send(unsent[sink]) :]
            except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                continue
