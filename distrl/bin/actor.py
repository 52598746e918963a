"""Run an actor, which collects experience. It gets the run's settings from the learner."""

import sys

from distrl.bin import sections
from distrl.bin.flags import Command, Given
from distrl.launch import runtime


def main(given: Given) -> None:
    runtime.run("distrl.launch.workers", "actor", sections.cluster(given), given.get("root_dir"))


COMMAND = Command(
    "actor",
    __doc__,
    {"Flags": [*sections.JOINING, sections.LOG_DIR]},
    main,
    required=("replay_buffer_server_address",),
)

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
