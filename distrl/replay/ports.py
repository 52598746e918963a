"""Choosing ports, and checking that they are free."""

import contextlib
import os
import random
import socket
import time

from distrl.core.errors import FatalError

# Below the range that Linux hands to outgoing connections, one of which could otherwise take the
# port while its server restarts.
_PRIVATE_PORTS = range(20_000, 32_000)
_RELEASE_SECS = 1.5


def listen(port: int) -> socket.socket:
    """A socket that listens on every interface."""
    try:
        if socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(("", port))
    except OSError as error:
        raise FatalError(
            f"Cannot serve on port {port}: {os.strerror(error.errno or 0).lower()}. "
            "Choose another with --reverb_port."
        ) from None


def require_free(port: int) -> None:
    """Waits briefly, since a replay service outlives its killed parent by a moment."""
    deadline = time.monotonic() + _RELEASE_SECS
    while time.monotonic() < deadline:
        if _is_free(port):
            return
        time.sleep(0.01)
    listen(port).close()


def pick_free() -> int:
    for port in filter(_is_free, random.SystemRandom().sample(_PRIVATE_PORTS, 100)):
        return port
    raise FatalError("Found no free port. Name one with --reverb_port.")


def _is_free(port: int) -> bool:
    with contextlib.suppress(FatalError), listen(port):
        return True
    return False
