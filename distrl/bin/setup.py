"""Build the replay service ahead of its first use, or repair it. Actors' hosts do not need it."""

import copy
import sys

from distrl.bin.flags import Command, Given, section
from distrl.config.cluster_config import ClusterConfig
from distrl.launch import runtime


def main(given: Given) -> None:
    runtime.prepare()
    installed = runtime.load("distrl.replay.installation").set_up(given.get("reverb_env"))
    print(f"The replay service is ready in {installed.folder}.")


(_REVERB_ENV,) = section(ClusterConfig, "reverb_env")
_FOLDER = copy.replace(
    _REVERB_ENV,
    help="Folder to install the replay server (Reverb) in. Unset: a folder in your user cache.",
    rare=False,
)
COMMAND = Command("setup", __doc__, {"Flags": [_FOLDER]}, main)

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
