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
    """The flags of `distrl eval`, in the order of the arguments of `commands.eval.play`."""

    policy: str = setting(
        "greedy",
        "The policy to play: greedy (the latest), best (the one with the highest evaluation "
        "return) or collect (the latest, with exploration).",
        choices=("greedy", "best", "collect"),
    )
    eval_episodes: int = setting(10, "Number of episodes to play.", at_least=1, at_most=1_000_000)
    seed: int = setting(0, "Random seed of the environments.", at_least=0)
    video: str | None = setting(
        None, "Also record episodes, and write the video to this .mp4 file."
    )
    video_episodes: int = setting(
        1, "Number of episodes to record for --video.", at_least=1, at_most=1000
    )
    video_secs: float = setting(
        20.0, "Seconds of video after which a recorded episode is cut off.", above=0, at_most=1e6
    )
    eval_env_kwargs: dict[str, Any] | None = setting(
        None, "Environment arguments that override those saved with the run, as a JSON object."
    )
    env_name: str | None = setting(
        None,
        "The environment to play in. Unset: the one that the run trained in. Required if someone "
        "else's run names a module to import.",
    )


def main(given: Given) -> None:
    options = Options(**settings.pick(Options, given))
    if given.keys() & {"video", "video_episodes", "video_secs"} and not options.video:
        raise FatalError("Name a file to record into, as in --video=episode.mp4.")
    runtime.run("distrl.commands.eval", "play", given["root_dir"], *dataclasses.astuple(options))


COMMAND = Command("eval", __doc__, {"Flags": [ROOT_DIR, *section(Options)]}, main, ("root_dir",))

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
