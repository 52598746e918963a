"""Play episodes of an exported policy in stock gymnasium."""

import dataclasses
import sys
from typing import Any

from distrl.bin.flags import ROOT_DIR, Command, Given, section
from distrl.config import settings
from distrl.config.settings import setting
from distrl.errors import FatalError
from distrl.launch import runtime


@dataclasses.dataclass(frozen=True)
class Options:
    policy: str = setting(
        "greedy", "greedy (the latest), best or collect.", choices=("greedy", "best", "collect")
    )
    eval_episodes: int = setting(10, "Episodes to play.", at_least=1, at_most=1_000_000)
    seed: int = setting(0, "Seed of the environments.", at_least=0)
    video: str | None = setting(None, "Also record episodes, into this .mp4 file.")
    video_episodes: int = setting(1, "Episodes to record.", at_least=1, at_most=1000)
    video_secs: float = setting(
        20.0, "Seconds of video at which an episode is cut.", above=0, at_most=1e6
    )
    eval_env_kwargs: dict[str, Any] | None = setting(None, "Arguments to change, as JSON.")
    env_name: str | None = setting(
        None, "The environment, if not the run's or if the run is someone else's."
    )


def main(given: Given) -> None:
    options = Options(**settings.pick(Options, given))
    if given.keys() & {"video", "video_episodes", "video_secs"} and not options.video:
        raise FatalError("Name a file to record into, as in --video=episode.mp4.")
    runtime.run("distrl.commands.eval", "play", given["root_dir"], *dataclasses.astuple(options))


COMMAND = Command("eval", __doc__, {"Flags": [ROOT_DIR, *section(Options)]}, main, ("root_dir",))

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
