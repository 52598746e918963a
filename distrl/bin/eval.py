"""Play episodes of an exported policy in stock gymnasium."""

import dataclasses
import sys

from distrl.bin.flags import ROOT_DIR, Command, Given, section
from distrl.core import settings
from distrl.core.settings import setting
from distrl.launch import runtime


@dataclasses.dataclass(frozen=True)
class Options:
    policy: str = setting(
        "greedy", "greedy (the latest), best or collect.", choices=("greedy", "best", "collect")
    )
    eval_episodes: int = setting(10, "Episodes to play.", at_least=1, at_most=1_000_000)
    seed: int = setting(0, "Seed of the environments.", at_least=0)


def main(given: Given) -> None:
    options = Options(**settings.pick(Options, given))
    runtime.run("distrl.launch.play", "play", given["root_dir"], *dataclasses.astuple(options))


COMMAND = Command("eval", __doc__, {"Flags": [ROOT_DIR, *section(Options)]}, main, ("root_dir",))

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
