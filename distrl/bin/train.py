"""Train on this machine, with each role in its own process. Repeat the command to resume a run."""

import sys

from distrl.bin import LAUNCHED_AT, sections
from distrl.bin.flags import Command, Given
from distrl.launch import runtime
from distrl.system.channel import Channel


def main(given: Given, to_callbacks: Channel | None = None) -> None:
    """Trains with the flags `given`.

    `to_callbacks` connects to the process that called `distrl.train`, which runs the callbacks.
    """
    cluster = sections.cluster(given)
    runtime.prepare()
    local = runtime.load("distrl.launch.local")
    local.train(given["root_dir"], sections.training(given), cluster, LAUNCHED_AT, to_callbacks)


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
