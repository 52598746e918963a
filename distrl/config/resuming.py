"""Refuses a change to a setting that is fixed for the whole of a run."""

from distrl.errors import FatalError


class SettingIsFixed(FatalError):
    """A setting that cannot change mid-run was given another value."""


def require_unchanged(trained_with: dict[str, str], wanted: dict[str, str]) -> None:
    """Raises `SettingIsFixed` if a setting is in both dicts with different values.

    Both are like `Config.fixed_settings()`: `trained_with` is the saved run's, and `wanted` is the
    resumed run's.
    """
    for name, value in wanted.items():
        if trained_with.get(name, value) != value:
            raise SettingIsFixed(
                f"--{name} cannot change mid-run: this run has {trained_with[name]}, not {value}. "
                "Use another --root_dir for a new run."
            )
