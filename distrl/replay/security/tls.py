"""Lets holders of the cluster key, on any host, through to the server over mutual TLS."""

import contextlib
import socket
import ssl
import threading
from collections.abc import Iterator

from distrl.errors import FatalError
from distrl.replay.security import cluster_key, ports, relay

KEY_NEEDED = b"distrl: this port needs --cluster_key\n"
_SILENCE_SECS = 60.0  # Every role exchanges heartbeats, so a link this quiet is dead.
_MAX_HANDSHAKES = 256  # Limits the threads and sockets that unauthenticated peers can hold.
_TLS_FIRST_BYTE = b"\x16"


@contextlib.contextmanager
def gateway(key_path: str, port: int, server_path: str) -> Iterator[None]:
    """Relays `port`, on all interfaces, to the Unix socket `server_path` while the block runs.

    Only clients that hold the cluster key in the file `key_path` are let through.
    """
    context = cluster_key.tls_context(key_path, server=True)
    handshakes = threading.Semaphore(_MAX_HANDSHAKES)

    def admit(peer: socket.socket) -> None:
        if not handshakes.acquire(blocking=False):
            return
        try:
            peer.settimeout(relay.HANDSHAKE_SECS)
            if peer.recv(1, socket.MSG_PEEK) != _TLS_FIRST_BYTE:
                peer.recv(relay.CHUNK_BYTES)  # Closing on unread data would discard the reply.
                peer.sendall(KEY_NEEDED)
                return
            secured = context.wrap_socket(peer, server_side=True)
        finally:
            handshakes.release()
        with secured:
            relay.forward(secured, server_path, _SILENCE_SECS)

    with relay.accepting(ports.listen(port), admit):
        yield


def require_same_key(connection: socket.socket, key_path: str, address: str) -> None:
    """Checks by a TLS handshake over `connection` that the server has the key at `key_path`.

    Raises `FatalError`, naming `address`, if the server has another key or does not use TLS.
    """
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
