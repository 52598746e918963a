"""What is settled before any role starts: the settings in force, and whether there is work."""

import uuid
from typing import Any

from distrl.core import idle_settings, settings
from distrl.core.config import SETTINGS, Config
from distrl.core.resuming import SettingIsFixed, require_unchanged, resumed_with
from distrl.core.starting import new_config
from distrl.monitoring import console
from distrl.storage import checkpoints, records
from distrl.storage.files import Folder
from distrl.storage.records import Record, SavedRun

_LAYER_SETTINGS = {"actor_fc_layers", "value_fc_layers", "shared_fc_layers"}
_LAYER_SETTINGS |= {"activation", "observation_cutoff"}
# By what ended a run: the words for it, and how to go on.
_ENDINGS = {
    "budget": ("", "raise the budget"),
    "stop_at_return": (" at --stop_at_return", "raise --stop_at_return or set it to none"),
    "callback": (" at a callback's request", "change or drop that callback"),
}


def resolve_run(folder: Folder, given: dict[str, Any]) -> SavedRun:
    """The run in `folder` with the settings given again, or a new run.

    A run that never trained gives way to one whose fixed settings differ.
    """
    run = _saved_or_new(folder, given)
    idle_settings.refuse(run.config, given)
    return run


def _saved_or_new(folder: Folder, given: dict[str, Any]) -> SavedRun:
    if saved := records.load_run(folder):
        wanted = {name: settings.show(value) for name, value in given.items()}
        try:
            require_unchanged(saved.config.fixed_settings(), wanted)
            return SavedRun(saved.run_id, resumed_with(saved.config, given))
        except SettingIsFixed:
            if checkpoints.has_trained(folder):
                raise
    return SavedRun(uuid.uuid4().hex[:12], _new_config(given))


def _new_config(given: dict[str, Any]) -> Config:
    """A warm start has the layers of the run that it starts from, whatever the defaults are."""
    config = new_config(given)
    if not config.model.warmstart_path:
        return config
    theirs = checkpoints.to_start_from(config.model.warmstart_path).fixed_settings
    names = _LAYER_SETTINGS & theirs.keys() & config.to_dict().keys()
    return new_config({name: SETTINGS[name].parse(theirs[name]) for name in names} | given)


def say_result(folder: Folder, result: Record, *, earlier: bool = False) -> None:
    score = result["eval_return"]
    why, remedy = _ENDINGS[result.get("stopped_by", "budget")]
    console.say(
        f"{'Already finished' if earlier else 'Finished'}{why}: "
        f"{result['env_steps']:,} steps in "
        f"{result['wall_secs']:,.1f} s ({result['env_steps_per_sec']:,.0f} steps/s)"
        + ("." if score is None else f", evaluation return {score:,.1f}.")
        + (f" Nothing was changed: {remedy} to go on." if earlier else "")
    )
    console.say(f"Policy: {folder.path(records.EXPORTS['greedy'])}")
