"""Which settings a resumed run keeps, and which it may change."""

from typing import Any

from distrl.core.config import Config
from distrl.core.errors import FatalError


class SettingIsFixed(FatalError):
    """A setting that cannot change mid-run was given another value."""


def require_unchanged(trained_with: dict[str, str], wanted: dict[str, str]) -> None:
    """Compares the fixed settings that a run has with any of them that are asked for now."""
    for name, value in wanted.items():
        if trained_with.get(name, value) != value:
            raise SettingIsFixed(
                f"--{name} cannot change mid-run: this run has {trained_with[name]}, not {value}. "
                "Use another --root_dir for a new run."
            )


def resumed_with(config: Config, given: dict[str, Any]) -> Config:
    """A saved config with the settings given again."""
    saved = config.to_dict()
    # Settings that only make sense together are replaced together.
    replaced = set()
    if given.keys() & {"total_env_steps", "num_iterations"}:
        replaced |= {"total_env_steps", "num_iterations"}
    if given.get("strategy", "tpu" if given.get("tpu") else config.strategy) != config.strategy:
        replaced |= {"strategy", "num_replicas", "tpu"}
    kept = {name: value for name, value in saved.items() if name not in replaced}
    return config.from_dict(kept | given)
