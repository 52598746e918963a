"""Run the evaluator, which plays greedy episodes and writes the SavedModels."""

import copy
import sys

from distrl.bin import sections
from distrl.bin.flags import ROOT_DIR, Command, Given
from distrl.launch import runtime


def main(given: Given) -> None:
    runtime.run(
        "distrl.launch.workers", "evaluator", sections.cluster(given), given.get("root_dir")
    )


_ROOT_DIR = copy.replace(
    ROOT_DIR, help="Path of the run folder on this host. Unset: the path that the learner uses."
)
COMMAND = Command(
    "evaluator",
    __doc__,
    {"Flags": [*sections.JOINING, _ROOT_DIR]},
    main,
    required=("replay_buffer_server_address",),
)

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
