"""Choosing ports, and closing them to other hosts."""

import contextlib
import os
import random
import socket
import stat
from collections.abc import Iterator

from distrl.core.errors import FatalError

# Below the range that Linux hands to outgoing connections, one of which could otherwise take the
# port while its server restarts.
_PRIVATE_PORTS = range(20_000, 32_000)
_OPEN_IT = "On a network you trust, --insecure_open_port starts with the port open."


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


def confine_to_loopback(port: int, remedy: str = _OPEN_IT) -> None:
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
    raise FatalError(f"Cannot close port {port} to other hosts: {cause}. {remedy}")


def _bind_to_loopback(each: socket.socket) -> socket.socket:
    # Only a privileged process may set the device a second time.
    if not each.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
        each.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    return each


def hang_up(port: int) -> None:
    """Shuts this process's sockets on `port`. Reverb would wait seconds for its clients to."""
    for _ in range(2):  # A client may get back in before the listening socket's turn.
        for each in _own_sockets(port):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def _own_sockets(port: int) -> Iterator[socket.socket]:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        try:
            copy = os.dup(descriptor)  # Its owner may close the original at any moment.
        except OSError:
            continue
        if not stat.S_ISSOCK(os.fstat(copy).st_mode):
            os.close(copy)
            continue
        with socket.socket(fileno=copy) as each:
            if each.family in (socket.AF_INET, socket.AF_INET6) and each.getsockname()[1] == port:
                yield each
