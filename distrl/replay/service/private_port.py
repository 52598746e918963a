"""Puts a gRPC server behind a Unix socket, for libraries that can only listen on a TCP port.

Reverb and TensorFlow listen on every interface, and serve whoever connects. They offer no way to
change that, so this module replaces their listening socket after they start.

`reverb_server` imports this file, which must therefore use only Python 3.11's standard library.
"""

import contextlib
import ctypes
import os
import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

_SO_ATTACH_REUSEPORT_CBPF, _BPF_RETURN, _EPOLL_CTL_ADD = 51, 0x06, 1
_WATCHED = re.compile(r"tfd:\s*(\d+) events:\s*(\w+) data:\s*(\w+)")


class PortError(Exception):
    """The server could not be taken off its port."""


@contextlib.contextmanager
def replaced_by(listener: socket.socket, port: int) -> Iterator[None]:
    """Moves a server that the block starts on `port` to the Unix socket `listener`.

    No TCP connection reaches the server at any moment. The server must bind with SO_REUSEPORT, as
    gRPC does. Raises `PortError` if the port cannot be closed.
    """
    with contextlib.ExitStack() as stack:
        with _explaining(port):
            families = [socket.AF_INET] + [socket.AF_INET6] * socket.has_dualstack_ipv6()
            decoys = {stack.enter_context(_decoy(family, port)).fileno() for family in families}
        yield
        with _explaining(port):
            descriptors = sorted(set(_sockets_on(port)) - decoys)
            if len(descriptors) != 1:
                raise PortError(f"Cannot close port {port}: it has {len(descriptors)} listeners.")
            _replace(descriptors[0], listener)


@contextlib.contextmanager
def _explaining(port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PortError(f"Cannot close port {port} to other users: {error}.") from None


def _decoy(family: socket.AddressFamily, port: int) -> socket.socket:
    """Returns a listener that never accepts, which the kernel prefers to later ones on `port`."""
    dual = family == socket.AF_INET6
    decoy = socket.create_server(("", port), family=family, reuse_port=True, dualstack_ipv6=dual)
    choose_the_first = ctypes.create_string_buffer(struct.pack("HBBI", _BPF_RETURN, 0, 0, 0))
    program = struct.pack("HP", 1, ctypes.addressof(choose_the_first))
    decoy.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, program)
    return decoy


def _sockets_on(port: int) -> Iterator[int]:
    """Yields the file descriptors of this process's TCP listeners on `port`."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        try:
            copy = os.dup(descriptor)  # Its owner may close the original at any moment.
        except OSError:
            continue
        if not os.readlink(f"/proc/self/fd/{copy}").startswith("socket:"):
            os.close(copy)
            continue
        with socket.socket(fileno=copy) as each:
            by_tcp = each.family in (socket.AF_INET, socket.AF_INET6)
            listens = each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            found = by_tcp and listens and each.getsockname()[1] == port
        if found:
            yield descriptor


def _replace(descriptor: int, listener: socket.socket) -> None:
    """Makes `descriptor` refer to `listener`, and adds it to the old socket's epoll sets.

    An epoll set forgets a socket that is closed, so the new one is registered with the same events.
    """
    entries = []
    for info in Path("/proc/self/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            for watched, events, data in _WATCHED.findall(info.read_text()):
                if int(watched) == descriptor:
                    event = struct.pack("=IQ", int(events, 16), int(data, 16))
                    entries.append((int(info.name), event))
    if not entries:
        raise OSError("/proc/self/fdinfo lists no epoll set that waits on it")
    listener.setblocking(False)
    os.dup2(listener.fileno(), descriptor, inheritable=False)
    libc = ctypes.CDLL(None, use_errno=True)
    for epoll, event in entries:
        if libc.epoll_ctl(epoll, _EPOLL_CTL_ADD, descriptor, event):
            raise OSError(os.strerror(ctypes.get_errno()))
