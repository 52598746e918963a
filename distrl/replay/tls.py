"""Carries Reverb's traffic, which has no security of its own, over mutual TLS.

client ══ TLS ══▶ gateway ── loopback ──▶ server
"""

import contextlib
import logging
import select
import socket
import ssl
import threading
from collections.abc import Callable, Iterator

from distrl.core import threads
from distrl.core.errors import FatalError
from distrl.replay import cluster_key, ports

logger = logging.getLogger(__name__)

_HANDSHAKE_SECS = 5.0
_SILENCE_SECS = 60.0  # Every role exchanges heartbeats, so a link this quiet is dead.
_MAX_HANDSHAKES = 256  # Bounds what strangers can tie up.
_CHUNK_BYTES = 256 * 1024
_KEY_NEEDED = b"distrl: this port needs --cluster_key\n"
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_TLS_FIRST_BYTE = b"\x16"


@contextlib.contextmanager
def gateway(key_path: str, public_port: int, server_port: int) -> Iterator[None]:
    """Lets holders of the key, on any host, through to the server on loopback."""
    context = cluster_key.tls_context(key_path, server=True)
    handshakes = threading.Semaphore(_MAX_HANDSHAKES)

    def admit(peer: socket.socket) -> None:
        if not handshakes.acquire(blocking=False):
            return
        try:
            peer.settimeout(_HANDSHAKE_SECS)
            if peer.recv(1, socket.MSG_PEEK) != _TLS_FIRST_BYTE:
                peer.recv(_CHUNK_BYTES)  # Closing on unread data would discard the reply.
                peer.sendall(_KEY_NEEDED)
                return
            secured = context.wrap_socket(peer, server_side=True)
        finally:
            handshakes.release()
        server = ("127.0.0.1", server_port)
        with secured, socket.create_connection(server, _HANDSHAKE_SECS) as plain:
            _relay(plain, secured)

    with _accepting(ports.listen(public_port), admit):
        yield


def check_access(key_path: str | None, address: str) -> str:
    """Returns the numeric address at which the server answered, so that gRPC reaches the same one.

    Raises `FatalError` if the server refuses us, and `OSError` if none answers.
    """
    host, _, port = address.rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port)), _HANDSHAKE_SECS) as connection:
        host = connection.getpeername()[0]
        reached = f"[{host}]:{port}" if connection.family == socket.AF_INET6 else f"{host}:{port}"
        if key_path is None:
            connection.sendall(_HTTP2_GREETING)
            if connection.recv(len(_KEY_NEEDED)) == _KEY_NEEDED:
                raise FatalError(f"The replay server at {address} needs --cluster_key.")
            return reached
        try:
            cluster_key.tls_context(key_path, server=False).wrap_socket(connection).close()
        except ssl.SSLCertVerificationError:
            raise FatalError(
                f"The replay server at {address} has a different key from --cluster_key={key_path}."
            ) from None
        except ssl.SSLError as error:
            if error.reason != "WRONG_VERSION_NUMBER":
                raise
            raise FatalError(
                f"The replay server at {address} does not speak TLS: start it with --cluster_key."
            ) from None
    return reached


@contextlib.contextmanager
def _accepting(listener: socket.socket, handle: Callable[[socket.socket], None]) -> Iterator[None]:
    """Runs `handle` on each connection, in a thread of its own."""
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
                closed.wait(0.1)  # Closed, or out of descriptors for now.
            else:
                threads.start(lambda connection=connection: serve(connection))  # type: ignore[misc]

    threads.start(accept)
    with listener:
        try:
            yield
        finally:
            closed.set()
            listener.shutdown(socket.SHUT_RDWR)


def _relay(plain: socket.socket, secured: ssl.SSLSocket) -> None:
    """Copies both ways until either side closes, holding at most one chunk each way.

    One thread does both, since a TLS connection must not be used by two at once.
    """
    other = {plain: secured, secured: plain}
    unsent = {plain: memoryview(b""), secured: memoryview(b"")}
    poller = select.poll()
    for side in other:
        side.setblocking(False)
        side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    while True:
        for side in other:
            wanted = 0 if unsent[other[side]] else select.POLLIN
            poller.register(side, wanted | (select.POLLOUT if unsent[side] else 0))
        events = dict(poller.poll(_SILENCE_SECS * 1000))
        if not events or any(event & select.POLLERR for event in events.values()):
            return
        for source, sink in other.items():
            try:
                if not unsent[sink] and source.fileno() in events:
                    unsent[sink] = memoryview(source.recv(_CHUNK_BYTES))
                    if not unsent[sink]:
                        return
                if unsent[sink]:
                    unsent[sink] = unsent[sink][sink.send(unsent[sink]) :]
            except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                continue
