"""Choosing ports, and checking that they are free."""

import contextlib
import os
import random
import socket
import time

from distrl.errors import FatalError

# Below the range that Linux hands to outgoing connections, one of which could otherwise take the
# port while its server restarts.
_PRIVATE_PORTS = range(20_000, 32_000)
_RELEASE_SECS = 1.5


def listen(port: int, *, loopback_only: bool = False) -> socket.socket:
    """A socket that listens on every interface, or on every address of the loopback device."""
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
