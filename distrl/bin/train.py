"""Train on this machine, with every role in a process of its own. The same command resumes."""

import sys

from distrl.bin import LAUNCHED_AT, sections
from distrl.bin.flags import Command, Given
from distrl.launch import runtime
from distrl.system.channel import Channel


def main(given: Given, to_callbacks: Channel | None = None) -> None:
    network = sections.network(given)
    runtime.prepare()
    local = runtime.load("distrl.launch.local")
    local.train(given["root_dir"], sections.training(given), network, LAUNCHED_AT, to_callbacks)


COMMAND = Command(
    "train",
    __doc__,
    {**sections.TRAINING, "Network": sections.SERVING},
    main,
    ("root_dir",),
    for_help=sections.for_algorithm,
    own_flags=sections.own_flags,
)

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
