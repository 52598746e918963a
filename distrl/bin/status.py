"""Show the steps, actors, tables and bottleneck of a live run."""

import copy
import sys

from distrl.bin import sections
from distrl.bin.flags import ROOT_DIR, Command, Given
from distrl.launch import runtime

_TIMEOUT_SECS = 5.0  # Shorter than a role's timeout, because a person is waiting.


def main(given: Given) -> None:
    cluster = sections.cluster({"connect_timeout_secs": _TIMEOUT_SECS} | given)
    runtime.run("distrl.commands.status", "show", cluster, given.get("root_dir"))


_FLAGS = [
    copy.replace(
        ROOT_DIR,
        help="The folder of the live run to show. Give this or --replay_buffer_server_address.",
    ),
    *sections.JOINING[:-1],
    copy.replace(sections.JOINING[-1], default=_TIMEOUT_SECS),
]
COMMAND = Command("status", __doc__, {"Flags": _FLAGS}, main)

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
