"""Reads a finished run's result, and handles old output when a run is extended or replaced."""

from collections.abc import Callable

from distrl.config.config import Config
from distrl.errors import FatalError
from distrl.storage import records
from distrl.storage.files import Folder
from distrl.storage.records import EXPORTS, GRAPH_FILES, RESULT, SPECS, VARIABLES, Record

_FIELDS = {
    **dict.fromkeys(["iteration", "env_steps", "train_steps"], int),
    **dict.fromkeys(["wall_secs", "env_steps_per_sec"], int | float),
    "eval_return": int | float | None,
}


def read(folder: Folder) -> Record | None:
    """Returns the content of result.json, or None if there is no such file."""
    return records.read_json(folder, RESULT, **_FIELDS)


def is_exported(folder: Folder, name: str) -> bool:
    """Returns True if the exported policy `name` has its graph, its specs and its variables."""
    has_data = any(".data-" in each for each in folder.names_in(f"{name}/variables"))
    return has_data and all(
        folder.read(f"{name}/{x}") for x in (*GRAPH_FILES, f"{VARIABLES}.index")
    )


def finished(
    folder: Folder, config: Config, callbacks_stop_at: Callable[[int], bool] = lambda _: False
) -> Record | None:
    """Returns the run's result if no training is left to do under `config`, or else None.

    A run is finished if it has used up its budget, or if the condition that stopped it still holds.
    `callbacks_stop_at(iteration)` says whether the callbacks would stop there again. A run that has
    lost its final exports is not finished, because resuming writes them again.
    """
    result = read(folder)
    if result is None:
        return None
    require_within_budget(result["iteration"], config)
    if not all(is_exported(folder, EXPORTS[kind]) for kind in ("greedy", "collect")):
        return None
    if result["iteration"] == config.final_iteration:
        return result
    if result.get("stopped_by") == "stop_at_return" and config.stop_at_return is not None:
        return result if result["train_return"] >= config.stop_at_return else None
    return result if callbacks_stop_at(result["iteration"]) else None


def require_within_budget(iteration: int, config: Config) -> None:
    """Raises FatalError if a run at `iteration` is already past the budget of `config`."""
    if iteration > config.final_iteration:
        flag = "num_iterations" if config.num_iterations else "total_env_steps"
        raise FatalError(
            f"--{flag} is below what this run has done: {iteration} iterations"
            + (f", {iteration * config.batch_size} env steps." if config.data.from_actors else ".")
        )


def set_aside(folder: Folder, config: Config) -> str | None:
    """Copies the policies and moves the result of a run that is being extended to `finished/`.

    Returns the path of the new subfolder, or None if there is no result or the result is already at
    the end of the budget.
    """
    result = read(folder)
    if result is None or result["iteration"] == config.final_iteration:
        return None
    place = f"finished/{result[config.data.clock]}"
    for source in EXPORTS.values():
        variables = [f"variables/{name}" for name in folder.names_in(f"{source}/variables")]
        for name in (*variables, *GRAPH_FILES):
            if data := folder.read(f"{source}/{name}"):
                folder.write(f"{place}/{source}/{name}", data)
    records.write_json(folder, f"{place}/{RESULT}", result)
    folder.remove(RESULT)
    return folder.path(place)


def discard_untrained(folder: Folder) -> None:
    """Removes the scores and invalidates the exports of a run that never trained.

    Otherwise its scores could outrank those of the run that replaces it.
    """
    folder.remove(records.EVALUATIONS)
    for export in EXPORTS.values():
        folder.remove(f"{export}/{SPECS}")
        folder.remove(f"{export}/{VARIABLES}.index")
