"""What is settled before any role starts: the settings in force, and whether there is work."""

import uuid
from typing import Any

from distrl.core import idle_settings, settings
from distrl.core.config import SETTINGS, Config
from distrl.core.model_config import ModelConfig
from distrl.core.resuming import SettingIsFixed, require_unchanged, resumed_with
from distrl.core.starting import new_config
from distrl.monitoring import console
from distrl.storage import checkpoints, records, results, trust
from distrl.storage.files import Folder
from distrl.storage.records import Record, SavedRun

# What a warm start takes from its source: all that gives the weights their shapes and meaning.
_NETWORK_SETTINGS = {each.name for each in settings.settings_of(ModelConfig)}
_NETWORK_SETTINGS -= {"initializer", "warmstart_path"}
_NETWORK_SETTINGS |= {"dueling", "num_atoms", "min_q_value", "max_q_value", "normalize_rewards"}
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
            config = resumed_with(saved.config, given)
            # As saved first, since the user may be changing only the arguments of their own code.
            kept = saved.config.to_dict() | {n: v for n, v in given.items() if "kwargs" not in n}
            trust.require_named(kept, given, folder.path(records.CONFIG))
            trust.remember(config.to_dict())
            return SavedRun(saved.run_id, config)
        except SettingIsFixed:
            if checkpoints.has_trained(folder):
                raise
    config = _new_config(given)
    trust.require_named(config.to_dict(), given, f"--warmstart_path={config.model.warmstart_path}")
    trust.remember(config.to_dict())
    return SavedRun(uuid.uuid4().hex[:12], config)


def _new_config(given: dict[str, Any]) -> Config:
    """A warm start has the network of the run that it starts from, whatever the defaults are."""
    config = new_config(given)
    if not config.model.warmstart_path:
        return config
    theirs = checkpoints.to_start_from(config.model.warmstart_path).fixed_settings
    names = _NETWORK_SETTINGS & theirs.keys() & config.to_dict().keys()
    return new_config({name: SETTINGS[name].parse(theirs[name]) for name in names} | given)


def say_result(folder: Folder, result: Record, *, earlier: bool = False) -> None:
    score = result["eval_return"]
    why, remedy = _ENDINGS[result.get("stopped_by", "budget")]
    console.say(
        f"{'Already finished' if earlier else 'Finished'}{why}: "
        f"{result['env_steps']:,} steps in "
        f"{result['wall_secs']:,.1f} s ({result['env_steps_per_sec']:,.0f} steps/s)"
        + ("." if score is None else f", evaluation return {console.figure(score)}.")
        + (f" Nothing was changed: {remedy} to go on." if earlier else "")
    )
    console.say(f"Policy: {folder.path(records.EXPORTS['greedy'])}")
    lines = [x for x in records.read_lines(folder, records.EVALUATIONS) if "eval_return" in x]
    best = max(lines, key=lambda line: line["eval_return"], default=None)
    better = best and score is not None and f"{best['eval_return']:.4g}" != f"{score:.4g}"
    if best and better and results.is_exported(folder, records.EXPORTS["best"]):
        console.say(
            f"The policy at {best['env_steps']:,} steps scored higher, "
            f"{console.figure(best['eval_return'])}: {folder.path(records.EXPORTS['best'])}"
        )
