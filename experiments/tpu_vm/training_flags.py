"""Checks the flags for `distrl train` here, before a VM is paid for."""

import dataclasses
from collections.abc import Sequence

from distrl.algorithms.resolve import new_config
from distrl.bin import sections, train
from distrl.config import settings
from distrl.errors import FatalError
from distrl.launch import runtime

_SET_BY_LAUNCHER = (
    "root_dir",
    "tpu",
    "strategy",
    "cluster_key",
    "reverb_env",
    "reverb_port",
    "insecure_open_port",
)


def checked(arguments: Sequence[str]) -> list[str]:
    """The same settings with flagfiles expanded, since the VM does not have the files."""
    given = dataclasses.replace(train.COMMAND, required=()).parse(list(arguments))
    for name in _SET_BY_LAUNCHER:
        if name in given:
            raise FatalError(f"--{name} cannot follow --: the launcher decides it.")
    sections.cluster(given)
    config = new_config(sections.training(given) | {"strategy": "tpu"})
    for name in ("env_name", "torso", "algorithm"):
        if ":" in (value := given.get(name) or ""):
            raise FatalError(
                f"--{name}={value} needs a module, and only distrl is copied to the VM."
            )
    if "env_name" in given:
        runtime.load("distrl.envs.loading").resolve(config.env.env_name)
    return settings.as_flags(given)
