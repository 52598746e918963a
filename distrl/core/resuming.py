"""Which settings a resumed run keeps, and which it may change."""

from typing import Any

from distrl.core import catalog, presets
from distrl.core.config import SETTINGS, Config
from distrl.core.errors import FatalError
from distrl.core.learning_config import SCHEDULES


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
    replaced |= {SCHEDULES[plain] for plain in SCHEDULES.keys() & given}
    replaced |= _left_to_follow(saved, given)
    kept = {name: value for name, value in saved.items() if name not in replaced}
    return config.from_dict(kept | given)


def _left_to_follow(saved: dict[str, Any], given: dict[str, Any]) -> set[str]:
    """Saved settings that only followed another, which changes. They follow it as in a new run."""
    changed = {name for name, value in given.items() if saved.get(name, value) != value}
    followers = set()
    if "target_update_period" in changed:
        defaults = catalog.entry_for(saved).defaults
        usual = defaults.get("target_update_tau", SETTINGS["target_update_tau"].default)
        if saved["target_update_tau"] == (1.0 if saved["target_update_period"] > 1 else usual):
            followers.add("target_update_tau")
    preset = presets.PRESETS.get(saved["preset"], {})
    if "lambda_value" in changed and saved.get("value_lambda") == preset.get("value_lambda"):
        followers.add("value_lambda")
    return followers
