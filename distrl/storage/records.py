"""Names the files of a run folder, and reads and writes its JSON and JSON Lines files."""

import io
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from distrl.config.data_spec import ClockUnit
from distrl.errors import FatalError
from distrl.storage import migrations
from distrl.storage.files import Folder

FORMAT_VERSION = 5  # Covers config.json, the other JSON files and the folder's layout.
CONFIG, METRICS, EVALUATIONS, RESULT = "config.json", "metrics.jsonl", "eval.jsonl", "result.json"
POLICIES, VIDEOS = "policies", "videos"
EXPORTS = {kind: f"{POLICIES}/{kind}_policy" for kind in ("greedy", "collect", "best")}
# The files within an exported policy. The specs mark it as complete, so they are written last.
GRAPH_FILES = GRAPH, SPECS = "saved_model.pb", "policy_specs.pbtxt"
VARIABLES = "variables/variables"

type Record = dict[str, Any]


class SavedRun(NamedTuple):
    """The content of config.json."""

    run_id: str
    settings: Record  # Plain JSON, because building a `Config` may import code that it names.
    clock: ClockUnit


def load_run(folder: Folder) -> SavedRun | None:
    """Returns the content of config.json, or None if a new run may start in the folder.

    Raises FatalError if a new run would overwrite files that are not part of a distrl run.
    """
    values = read_json(folder, CONFIG)
    if values is None:
        if taken := {METRICS, EVALUATIONS, RESULT, POLICIES} & set(folder.names_in("")):
            raise FatalError(
                f"{folder.root} holds {', '.join(sorted(taken))} but no {CONFIG}, so it is not a "
                "distrl run. Use another --root_dir."
            )
        return None
    if not {"format_version", "run_id"} <= values.keys():
        raise FatalError(f"{folder.path(CONFIG)} is not distrl's. Use another --root_dir.")
    version, run_id = values.pop("format_version"), values.pop("run_id")
    require_version(version, FORMAT_VERSION, folder.path(CONFIG))
    if (clock := values.pop("clock", "env_steps")) not in ("env_steps", "train_steps"):
        raise FatalError(f"{folder.path(CONFIG)} is damaged: its clock is {clock!r}.")
    return SavedRun(run_id, migrations.upgraded(values, version), clock)


def save_run(folder: Folder, run: SavedRun) -> None:
    """Writes config.json."""
    write_json(folder, CONFIG, {"run_id": run.run_id, "clock": run.clock} | run.settings)


def require_version(found: object, newest: int, path: str) -> None:
    """Raises FatalError unless `found`, the format version of `path`, is from 1 to `newest`."""
    if found not in range(1, newest + 1):
        raise FatalError(
            f"{path} has format version {found!r}, and this distrl reads up to {newest}. "
            "Upgrade distrl."
        )


def read_json(folder: Folder, name: str, **fields: Any) -> Record | None:
    """Returns the JSON object in the file `name`, or None if there is no such file.

    `fields` maps each required key to its type. A missing or mistyped key raises FatalError.
    """
    data = folder.read(name)
    return (
        None
        if data is None
        else _with_fields(_parse(data, folder.path(name)), fields, folder.path(name))
    )


def _with_fields(record: Record, fields: dict[str, Any], source: str) -> Record:
    for name, kind in fields.items():
        if name not in record or not isinstance(record[name], kind):
            raise FatalError(
                f"{source} is damaged: it has no valid {name!r}. Restore or remove it."
            )
    return record


def write_json(folder: Folder, name: str, record: Record) -> None:
    """Writes `record` atomically as JSON, with the format version added."""
    text = json.dumps({"format_version": FORMAT_VERSION} | record, indent=2)
    folder.write(name, f"{text}\n".encode())


def append_lines(folder: Folder, name: str, records: Iterable[Record]) -> None:
    """Appends each record to the file `name` as one line of JSON."""
    if data := _lines(records):
        folder.append(name, data)


def read_lines(folder: Folder, name: str) -> list[Record]:
    """Returns the records of a JSON Lines file, or an empty list if there is no such file."""
    return list(iter_lines(folder, name))


def iter_lines(folder: Folder, name: str) -> Iterator[Record]:
    """Yields the records of a JSON Lines file, skipping a last line that a crash cut short."""
    path = folder.path(name)
    for number, line in enumerate(io.BytesIO(folder.read(name) or b""), start=1):
        if line.strip() and (line.endswith(b"\n") or line.rstrip().endswith(b"}")):
            yield _parse(line, f"Line {number} of {path}")


def rewind_lines(folder: Folder, name: str, iteration: int) -> list[Record]:
    """Removes the lines after `iteration`, which a resumed run will redo, and returns the rest."""
    lines = [
        _with_fields(x, {"iteration": int}, folder.path(name)) for x in read_lines(folder, name)
    ]
    records = [line for line in lines if line["iteration"] <= iteration]
    if name in folder.names_in(""):
        folder.write(name, _lines(records))
    return records


def _lines(records: Iterable[Record]) -> bytes:
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def _parse(data: bytes, source: str) -> Record:
    try:
        record = json.loads(data)
    except ValueError as error:
        raise FatalError(f"{source} is not valid JSON: {error}.") from None
    if not isinstance(record, dict):
        raise FatalError(f"{source} is not a JSON object.")
    return record
