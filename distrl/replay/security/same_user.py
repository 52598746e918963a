"""Lets only processes of this user or of root, on this machine, connect to a server."""

import contextlib
import ipaddress
import os
import pathlib
import socket
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from distrl.replay.security import ports, relay

# distrl's own clients ask for the path of the Unix socket, and then need no relay. The request is
# valid HTTP/2, with a frame of an unknown type, so that a plain gRPC server does not hang up on it.
ASK_FOR_PATH = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
ASK_FOR_PATH += b"\0\0\0\x04\0\0\0\0\0" + b"\0\0\0\xd1\0\0\0\0\0"
PATH_IS = b"distrl: my socket is "
REFUSED = b"distrl: this port is only for the user who opened it\n"
_ESTABLISHED = "01"


class PrivateSocket(NamedTuple):
    """A listening Unix socket, and the path at which clients connect to it."""

    listener: socket.socket
    path: str  # Only this user can open it, and only while this process lives.


@contextlib.contextmanager
def private_socket() -> Iterator[PrivateSocket]:
    """Yields a listening Unix socket that is in no folder, so a killed process leaves no file."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        with tempfile.TemporaryDirectory(prefix="distrl-") as scratch:
            stack.callback(os.close, folder := os.open(scratch, os.O_PATH))
            name = f"/proc/self/fd/{folder}/socket"  # A socket's path must be short.
            listener.bind(name)
            stack.callback(os.close, handle := os.open(name, os.O_PATH))
        listener.listen(socket.SOMAXCONN)
        yield PrivateSocket(listener, f"/proc/{os.getpid()}/fd/{handle}")


@contextlib.contextmanager
def gateway(port: int, server_path: str) -> Iterator[None]:
    """Relays loopback `port` to the Unix socket `server_path` while the block runs.

    Only processes of this user or of root are let through.
    """

    def admit(peer: socket.socket) -> None:
        peer.settimeout(relay.HANDSHAKE_SECS)
        greeting = peer.recv(len(ASK_FOR_PATH), socket.MSG_PEEK)
        allowed = is_trusted(owner_of_peer(peer))
        if allowed and greeting != ASK_FOR_PATH:
            relay.forward(peer, server_path, silence_secs=None)
            return
        peer.recv(relay.CHUNK_BYTES)  # Closing on unread data would discard the reply.
        peer.sendall(PATH_IS + server_path.encode() if allowed else REFUSED)
        peer.recv(1)  # The client can see whose port this is only while the connection is open.

    with relay.accepting(ports.listen(port, loopback_only=True), admit):
        yield


def is_trusted(user: int | None) -> bool:
    """Returns True if the user id `user` is this process's own or root's.

    Root can read this process's memory anyway, and runs the port forwarders of containers.
    """
    return user in (os.geteuid(), 0)


def owner_of_peer(connection: socket.socket) -> int | None:
    """Returns the user id that owns the peer's socket, or None if that is not open on this host."""
    ends = (_plain(*connection.getpeername()[:2]), _plain(*connection.getsockname()[:2]))
    far_port = f":{ends[0][1]:04X} "
    for table in pathlib.Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines():
            if far_port in line:
                _, local, remote, state, _, _, _, user, _, inode, *_ = line.split()
                # A socket that no process holds any more is listed as root's.
                is_open = state == _ESTABLISHED and inode != "0"
                if is_open and (_parsed(local), _parsed(remote)) == ends:
                    return int(user)
    return None


def _parsed(entry: str) -> tuple[str, int]:
    """Parses a host and port from /proc/net/tcp, where a host is 32-bit words in hexadecimal."""
    address, port = entry.split(":")
    words = (int(address[start : start + 8], 16) for start in range(0, len(address), 8))
    return _plain(b"".join(word.to_bytes(4, sys.byteorder) for word in words), int(port, 16))


def _plain(host: str | bytes, port: int) -> tuple[str, int]:
    address = ipaddress.ip_address(host)
    return str(getattr(address, "ipv4_mapped", None) or address), port
