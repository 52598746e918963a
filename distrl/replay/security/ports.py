"""Chooses TCP ports, listens on them, and checks that they are free."""

import contextlib
import os
import random
import socket
import time

from distrl.errors import FatalError

# These ports lie below the range that Linux gives to outgoing connections. Such a connection could
# otherwise take a port while its server restarts.
_PRIVATE_PORTS = range(20_000, 32_000)
_RELEASE_SECS = 1.5


def listen(port: int, *, loopback_only: bool = False) -> socket.socket:
    """Returns a socket that listens on `port`, on every interface or only on loopback."""
    try:
        dual = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if dual else socket.AF_INET
        listener = socket.create_server(("", port), family=family, dualstack_ipv6=dual)
        if loopback_only:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        return listener
    except OSError as error:
        raise FatalError(
            f"Cannot serve on port {port}: {os.strerror(error.errno or 0).lower()}. "
            "Choose another with --reverb_port."
        ) from None


def require_free(port: int) -> None:
    """Raises `FatalError` if `port` stays in use.

    Waits briefly first, since a replay service outlives its killed parent by a moment.
    """
    deadline = time.monotonic() + _RELEASE_SECS
    while time.monotonic() < deadline:
        if _is_free(port):
            return
        time.sleep(0.01)
    listen(port).close()


def pick_free() -> int:
    """Returns a random port that is free now, without reserving it."""
    for port in filter(_is_free, random.SystemRandom().sample(_PRIVATE_PORTS, 100)):
        return port
    raise FatalError("Found no free port. Name one with --reverb_port.")


def _is_free(port: int) -> bool:
    with contextlib.suppress(FatalError), listen(port):
        return True
    return False
