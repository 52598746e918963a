"""Hosts on one machine: network namespaces, joined by wires that can be cut and can delay."""

import collections
import contextlib
import fcntl
import os
import select
import struct
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Self

_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
_MTU = 60_000
HUB_ADDRESS = "10.77.0.1"


def available() -> bool:
    """Whether this process may make namespaces and wires, which takes root."""
    try:
        with Network() as network:
            network.add_host()
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


class Host:
    def __init__(self) -> None:
        self.name = f"distrl-{uuid.uuid4().hex[:8]}"
        self.prefix = ["ip", "netns", "exec", self.name]  # Runs a command on this host.
        self.address = HUB_ADDRESS
        self.cut = False  # While set, its wire drops every packet.
        self.delay_secs = 0.0  # Each way.

    def ip(self, command: str) -> None:
        subprocess.run(["ip", "-n", self.name, *command.split()], check=True, capture_output=True)


class Network:
    """A hub at `HUB_ADDRESS`, and hosts with one wire each to it. None has any other route."""

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self.hub = stack.enter_context(_namespace())
            self._stack = stack.pop_all()
        self._count = 0
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def add_host(self) -> Host:
        self._count += 1
        host, address = self._stack.enter_context(_namespace()), f"10.77.1.{self._count}"
        host.address = address
        near = self._stack.enter_context(_wire_end(host, address, HUB_ADDRESS))
        far = self._stack.enter_context(_wire_end(self.hub, HUB_ADDRESS, address))
        closed = threading.Event()
        carrier = threading.Thread(target=_carry, args=(host, near, far, closed), daemon=True)
        carrier.start()
        self._stack.callback(carrier.join)
        self._stack.callback(closed.set)
        return host


@contextlib.contextmanager
def _namespace() -> Iterator[Host]:
    host = Host()
    subprocess.run(["ip", "netns", "add", host.name], check=True, capture_output=True)
    try:
        host.ip("link set lo up")
        yield host
    finally:
        subprocess.run(["ip", "netns", "delete", host.name], check=True)


@contextlib.contextmanager
def _wire_end(host: Host, address: str, peer: str) -> Iterator[int]:
    """A tunnel device on `host`. The descriptor reads and writes its packets."""
    name = f"wire{uuid.uuid4().hex[:8]}"
    with open("/dev/net/tun", "r+b", buffering=0) as device:
        fcntl.ioctl(
            device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TUN | _IFF_NO_PI)
        )
        subprocess.run(["ip", "link", "set", name, "netns", host.name], check=True)
        host.ip(f"address add {address} peer {peer} dev {name}")
        host.ip(f"link set {name} mtu {_MTU} up")
        yield device.fileno()


def _carry(host: Host, near: int, far: int, closed: threading.Event) -> None:
    in_flight: collections.deque[tuple[float, int, bytes]] = collections.deque()
    while not closed.is_set():
        wait_secs = max(0, in_flight[0][0] - time.monotonic()) if in_flight else 0.1
        for end in select.select([near, far], [], [], wait_secs)[0]:
            packet = os.read(end, _MTU)
            if not host.cut:
                other_end = far if end == near else near
                in_flight.append((time.monotonic() + host.delay_secs, other_end, packet))
        while in_flight and in_flight[0][0] <= time.monotonic():
            _, end, packet = in_flight.popleft()
            os.write(end, packet)
