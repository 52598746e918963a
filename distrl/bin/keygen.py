"""Write a new cluster key to FILE, readable only by you. Copy it to each host for --cluster_key."""

import sys

from distrl.bin.flags import Command, Given
from distrl.launch import runtime


def main(given: Given) -> None:
    runtime.load("distrl.replay.security.cluster_key").generate(given["file"])
    print(f"Wrote {given['file']}. Whoever holds it can join your runs and replace their data.")


COMMAND = Command("keygen", __doc__, {}, main, required=("file",), operand="file")

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
