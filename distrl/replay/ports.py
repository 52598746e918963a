"""Choosing ports, and closing them to other hosts."""

import contextlib
import os
import random
import socket
from collections.abc import Iterator

from distrl.core.errors import FatalError

# Below the range that Linux hands to outgoing connections, one of which could otherwise take the
# port while its server restarts.
_PRIVATE_PORTS = range(20_000, 32_000)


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
    listen(port).close()


def pick_free() -> int:
    for port in random.SystemRandom().sample(_PRIVATE_PORTS, 100):
        with contextlib.suppress(FatalError):
            require_free(port)
            return port
    raise FatalError("Found no free port. Name one with --reverb_port.")


def confine_to_loopback(port: int) -> None:
    """Binds this process's sockets on `port` to the loopback device.

    Reverb listens on every interface and has no option to do otherwise. The second pass cuts off
    any connection that was accepted before the first took hold.
    """
    try:
        confined = [_bind_to_loopback(each) for _ in range(2) for each in _own_sockets(port)]
    except OSError as error:
        cause = f"the kernel refused SO_BINDTODEVICE ({error.strerror}; it needs Linux 5.7)"
    else:
        if confined:
            return
        cause = "its listening socket was not found"
    raise FatalError(
        f"Cannot close port {port} to other hosts: {cause}. On a network you trust, "
        "--insecure_open_port starts with the port open."
    )


def _bind_to_loopback(each: socket.socket) -> socket.socket:
    # Only a privileged process may set the device a second time.
    if not each.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
        each.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    return each


def _own_sockets(port: int) -> Iterator[socket.socket]:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        try:
            borrowed = socket.socket(fileno=descriptor)
        except OSError:
            continue  # Not a socket, or closed meanwhile.
        try:
            is_internet = borrowed.family in (socket.AF_INET, socket.AF_INET6)
            if is_internet and borrowed.getsockname()[1] == port:
                yield borrowed
        finally:
            borrowed.detach()
