"""Run the learner. It hosts the replay server too, unless given the address of one."""

import functools
import sys

from distrl.bin import LAUNCHED_AT, sections
from distrl.bin.flags import Command, Given, section
from distrl.config.cluster_config import ClusterConfig
from distrl.launch import runtime


def main(given: Given) -> None:
    arguments = (sections.cluster(given), given["root_dir"], sections.training(given), LAUNCHED_AT)
    runtime.prepare()
    runtime.load("distrl.launch.local").learner(*arguments)


COMMAND = Command(
    "learner",
    __doc__,
    {**sections.TRAINING, "Network": section(ClusterConfig)},
    main,
    ("root_dir",),
    for_help=sections.for_algorithm,
    own_flags=functools.partial(sections.own_flags, in_learner=True),
)

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
