"""Test an environment for API violations, speed and exact resume."""

import copy
import dataclasses
import sys

from distrl.bin.flags import Command, Given, section
from distrl.config import settings
from distrl.config.env_config import EnvConfig
from distrl.config.settings import setting
from distrl.launch import runtime


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `distrl check`, apart from the environment's."""

    num_envs: int = setting(
        8, "Number of environments to step together.", at_least=1, at_most=65_536
    )
    seed: int = setting(0, "Random seed of the environments and the random actions.", at_least=0)
    step_timeout_secs: float = setting(
        60.0,
        "Seconds that creating, resetting or stepping an environment may take before it counts "
        "as hung.",
        at_least=1,
    )


def main(given: Given) -> None:
    config = EnvConfig(**settings.pick(EnvConfig, given))
    options = Options(**settings.pick(Options, given))
    runtime.run("distrl.commands.check", "check", config, *dataclasses.astuple(options))


_NAME = copy.replace(section(EnvConfig, "env_name")[0], default=None)
_OTHERS = section(EnvConfig, "env_kwargs", "eval_env_kwargs", "max_episode_steps")
_FLAGS = {"Environment": [_NAME, *_OTHERS], "Trial": section(Options)}
COMMAND = Command("check", __doc__, _FLAGS, main, required=("env_name",))

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
