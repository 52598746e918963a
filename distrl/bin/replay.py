"""Run the replay server. The learner tells it which tables to hold."""

import sys

from distrl.bin import sections
from distrl.bin.flags import Command, Given
from distrl.launch import runtime


def main(given: Given) -> None:
    runtime.run("distrl.launch.replay", "replay", sections.cluster(given), given.get("root_dir"))


COMMAND = Command("replay", __doc__, {"Flags": [*sections.SERVING, sections.LOG_DIR]}, main)

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
