"""Closes a port to other hosts, for libraries that can only listen on every interface."""

import os
import socket
import stat
from collections.abc import Iterator


class ConfinementError(Exception):
    """The port may still be open to other hosts."""


def confine(port: int) -> None:
    """Binds this process's sockets on `port` to the loopback device.

    The second pass cuts off any connection that was accepted before the first took hold.
    """
    try:
        confined = [_bind_to_loopback(each) for _ in range(2) for each in _own_sockets(port)]
    except OSError as error:
        cause = f"the kernel refused SO_BINDTODEVICE ({error.strerror}; it needs Linux 5.7)"
    else:
        if confined:
            return
        cause = "its listening socket was not found"
    raise ConfinementError(f"Cannot close port {port} to other hosts: {cause}.")


def _bind_to_loopback(each: socket.socket) -> socket.socket:
    # Only a privileged process may set the device a second time.
    if not each.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
        each.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    return each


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
