"""Checks that a client and the replay server trust each other, and picks the address to use."""

import os
import pathlib
import socket

from distrl.errors import FatalError
from distrl.replay.security import relay, same_user, tls


def check(key_path: str | None, address: str) -> str:
    """Checks that this client and the server at `address` (host:port) trust each other.

    `key_path` is the cluster key's file. With None, only the same user or root is trusted. Returns
    the address to give gRPC: the server's Unix socket, or the IP address and port that answered.
    Raises `FatalError` if either side refuses, and `OSError` if no server answers.
    """
    host, _, port = address.rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port)), relay.HANDSHAKE_SECS) as server:
        host = server.getpeername()[0]
        reached = f"[{host}]:{port}" if server.family == socket.AF_INET6 else f"{host}:{port}"
        if key_path:
            tls.require_same_key(server, key_path, address)
            return reached
        server.sendall(same_user.ASK_FOR_PATH)
        reply = server.recv(relay.CHUNK_BYTES)
        owner, is_local = same_user.owner_of_peer(server), host == server.getsockname()[0]
    if reply == tls.KEY_NEEDED:
        raise FatalError(f"The replay server at {address} needs --cluster_key.")
    # A server tells its workers which module to import, so another user's server is refused.
    if reply == same_user.REFUSED or not (owner is None or same_user.is_trusted(owner)):
        raise FatalError(
            f"The replay server at {address} belongs to another user. Choose another "
            "--reverb_port, or give both sides a --cluster_key."
        )
    if owner is None and is_local:
        raise ConnectionError("it closed the connection")
    path = os.fsdecode(reply.removeprefix(same_user.PATH_IS))
    # Through a tunnel, or from another container, the path means nothing here.
    if is_local and reply.startswith(same_user.PATH_IS) and pathlib.Path(path).is_socket():
        return f"unix:{path}"
    return reached
