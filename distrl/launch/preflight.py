"""Resolves a run's id and settings before any role starts, and prints a finished run's result."""

import uuid
from typing import Any, NamedTuple

from distrl.algorithms import registry, resolve
from distrl.config import settings
from distrl.config.config import Config
from distrl.config.model_config import ModelConfig
from distrl.config.resuming import SettingIsFixed, require_unchanged
from distrl.errors import FatalError
from distrl.launch import runtime
from distrl.monitoring import console
from distrl.storage import checkpoints, records, results, trust
from distrl.storage.files import Folder
from distrl.storage.records import Record, SavedRun

# A warm start takes these settings from its checkpoint, along with any that are marked `inherited`.
_NETWORK_SETTINGS = {each.name for each in settings.settings_of(ModelConfig)}
_NETWORK_SETTINGS -= {"initializer", "warmstart_path"}
# Maps a result's `stopped_by` to the phrase that reports it, and to advice on how to continue.
_ENDINGS = {
    "budget": ("", "raise the budget"),
    "stop_at_return": (" at --stop_at_return", "raise --stop_at_return or set it to none"),
    "callback": (" at a callback's request", "change or drop that callback"),
}


class Run(NamedTuple):
    """A run's id, and the settings that are in force for it."""

    run_id: str
    config: Config

    def save(self, folder: Folder) -> None:
        """Writes config.json."""
        config = self.config
        records.save_run(folder, SavedRun(self.run_id, config.to_dict(), config.data.clock))


def resolve_run(folder: Folder, given: dict[str, Any]) -> Run:
    """Returns the run in `folder` with the flags `given` applied, or else a new run.

    If `given` changes a fixed setting, a saved run that never trained is replaced by a new run, and
    one that has trained raises SettingIsFixed.
    """
    run = _saved_or_new(folder, given)
    run.config.learning.check(run.config, given)
    if registry.names_a_spec(run.config.algorithm):
        runtime.require_tensorflow_unused(f"--algorithm={run.config.algorithm}")
    return run


def saved_algorithm(folder: Folder) -> str | None:
    """Returns the --algorithm of the run in `folder`, or None if the folder holds no run.

    Raises FatalError if the value names code that the user has not trusted (see `storage.trust`).
    """
    if not (saved := records.load_run(folder)):
        return None
    _require_algorithm_named(folder, saved, {})
    return saved.settings.get("algorithm")


def _saved_or_new(folder: Folder, given: dict[str, Any]) -> Run:
    if saved := records.load_run(folder):
        try:
            return Run(saved.run_id, _resumed_config(folder, saved, given))
        except SettingIsFixed:
            if checkpoints.has_trained(folder):
                raise
    config = _new_config(given)
    values = config.to_dict()
    declared = registry.settings_for(config.spec)
    named = given.keys() | {name for name, v in values.items() if v == declared[name].default}
    trust.require_named(values, named, f"--warmstart_path={config.model.warmstart_path}")
    trust.remember(values)
    return Run(uuid.uuid4().hex[:12], config)


def _resumed_config(folder: Folder, saved: SavedRun, given: dict[str, Any]) -> Config:
    wanted = {name: settings.show(value) for name, value in given.items()}
    # Parsing the saved settings imports a user's algorithm spec, so check its name first.
    require_unchanged({"algorithm": saved.settings.get("algorithm", "ppo")}, wanted)
    _require_algorithm_named(folder, saved, given)
    try:
        before = resolve.from_dict(saved.settings)
    except FatalError as error:
        raise FatalError(f"In {folder.path(records.CONFIG)}: {error}") from None
    require_unchanged(before.fixed_settings(), wanted)
    config = resolve.resumed_with(before, given)
    if config.data.clock != saved.clock:
        raise SettingIsFixed(
            f"This run counts {saved.clock}, and with these settings would count "
            f"{config.data.clock}. Start a new run from it with --warmstart_path."
        )
    # Check trust with the saved kwargs, so that a user can change the arguments of code that they
    # already trust without naming that code again.
    kept = before.to_dict() | {name: v for name, v in given.items() if "kwargs" not in name}
    trust.require_named(kept, given, folder.path(records.CONFIG))
    trust.remember(config.to_dict())
    return config


def _require_algorithm_named(folder: Folder, saved: SavedRun, given: dict[str, Any]) -> None:
    if registry.names_a_spec(saved.settings.get("algorithm")):
        values = {name: saved.settings.get(name) for name in ("algorithm", "algorithm_kwargs")}
        trust.require_named(values, given, folder.path(records.CONFIG))


def _new_config(given: dict[str, Any]) -> Config:
    """Returns a new run's config from `given`, the settings on the command line.

    A warm start inherits the network settings of its checkpoint.
    """
    config = resolve.new_config(given)
    if not config.model.warmstart_path:
        return config
    theirs = checkpoints.load_warm_start(config.model.warmstart_path).fixed_settings
    inherited = {
        name: each.parse(theirs[name])
        for name, each in registry.settings_for(config.spec).items()
        if name in theirs and (each.inherited or name in _NETWORK_SETTINGS)
    }
    return resolve.new_config(inherited | given)


def say_result(folder: Folder, config: Config, result: Record, *, earlier: bool = False) -> None:
    """Prints a finished run's score and the paths of its exported policies.

    `result` is the content of result.json. `earlier` means that the run had already finished before
    this command.
    """
    score = result["eval_return"]
    why, remedy = _ENDINGS[result.get("stopped_by", "budget")]
    steps, secs = result[config.data.clock], result["wall_secs"]
    console.say(
        f"{'Already finished' if earlier else 'Finished'}{why}: "
        f"{steps:,} steps in {secs:,.1f} s ({steps / secs:,.0f} steps/s)"
        + ("." if score is None else f", evaluation return {console.figure(score)}.")
        + (f" Nothing was changed: {remedy} to go on." if earlier else "")
    )
    console.say(f"Policy: {folder.path(records.EXPORTS['greedy'])}")
    lines = [x for x in records.read_lines(folder, records.EVALUATIONS) if "eval_return" in x]
    best = max(lines, key=lambda line: line["eval_return"], default=None)
    better = best and score is not None and f"{best['eval_return']:.4g}" != f"{score:.4g}"
    if best and better and results.is_exported(folder, records.EXPORTS["best"]):
        console.say(
            f"The policy at {best[config.data.clock]:,} steps scored higher, "
            f"{console.figure(best['eval_return'])}: {folder.path(records.EXPORTS['best'])}"
        )
