"""Finds the memory limits that the machine, cgroups and `ulimit` set on this process."""

import contextlib
import os
import pathlib
import resource
from collections.abc import Iterator
from typing import NamedTuple

from distrl.errors import FatalError

_PROC, _CGROUPS = pathlib.Path("/proc/self"), pathlib.Path("/sys/fs/cgroup")
# Bytes of address space. Libraries and threads reserve far more than they fill, and the number of
# threads grows with the number of cores.
RESERVED_ADDRESSES = (14 + len(os.sched_getaffinity(0))) * 2**28


class Limit(NamedTuple):
    """A memory limit, and what imposes it."""

    size: float  # In bytes.
    source: str  # The subject of a message such as "this machine allows 2.0 GiB".

    def __str__(self) -> str:
        return f"{self.source} allows {gib(self.size)}"


def of_all_processes() -> Limit:
    """Returns the limit that all of a run's local processes share.

    This is the least of the machine's memory and the limits of this cgroup and its parents.
    """
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([Limit(machine, "this machine"), *_cgroup_limits()])


def of_one_process() -> Limit | None:
    """Returns the lower of `ulimit -v` and `ulimit -d`, or None if neither is set."""
    flags = {"v": resource.RLIMIT_AS, "d": resource.RLIMIT_DATA}
    limits = (Limit(resource.getrlimit(kind)[0], f"`ulimit -{f}`") for f, kind in flags.items())
    return min((limit for limit in limits if limit.size != resource.RLIM_INFINITY), default=None)


def require_address_space() -> None:
    """Raises FatalError if `ulimit -v` is below the address space that a role reserves.

    With less, libraries fail to load, fail to start their threads, or hang.
    """
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit != resource.RLIM_INFINITY and limit < RESERVED_ADDRESSES:
        raise FatalError(
            f"`ulimit -v` allows a process {gib(limit)} of addresses, and each role reserves "
            f"{gib(RESERVED_ADDRESSES)}, most of which it never fills. Raise that limit."
        )


def gib(size: float) -> str:
    """Formats `size` bytes as GiB, such as "2.0 GiB"."""
    return f"{size / 2**30:,.1f} GiB"


def _cgroup_limits() -> Iterator[Limit]:
    for line in (_PROC / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 has a tree for each controller, and version 2 one for all.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = pathlib.PurePath(path.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # No such file, or "max".
                size = int((_CGROUPS / controllers / folder / name).read_text())
                yield Limit(size, "its cgroup")
