"""Saves and loads checkpoints.

Each checkpoint is one NumPy archive, named by the run's clock, with checksums and no pickles.
"""

import copy
import io
import json
import logging
import posixpath
import re
import zipfile
import zlib
from typing import Any

import numpy as np

from distrl.config import settings
from distrl.core.environment import Arrays
from distrl.core.train_state import TrainState
from distrl.errors import FatalError
from distrl.ops.moments import Moments
from distrl.storage import migrations, records
from distrl.storage.files import Folder, open_folder

logger = logging.getLogger(__name__)

FORMAT_VERSION = 3
RECENT, KEPT = "checkpoints", "checkpoints/kept"
_RECENT_COUNT = 3
_NAME = re.compile(r"distrl-\d{12}\.npz")
# The exceptions that reading a damaged archive can raise.
DAMAGE = (zipfile.BadZipFile, ValueError, KeyError, EOFError, RuntimeError, OSError, zlib.error)
_IN_HEADER = ("iteration", "env_steps", "train_steps", "wall_secs", "fixed_settings", "platform")


def save(folder: Folder, train_state: TrainState) -> None:
    """Writes a checkpoint, and only then removes the older ones beyond `_RECENT_COUNT`."""
    name = _name_at(train_state.clock)
    folder.write(f"{RECENT}/{name}", _encode(train_state))
    for old in [each for each in _names(folder, RECENT) if each <= name][:-_RECENT_COUNT]:
        folder.remove(f"{RECENT}/{old}")


def keep(folder: Folder, train_state: TrainState) -> None:
    """Writes `train_state` to checkpoints/kept in the run folder, where it is never removed."""
    folder.write(f"{KEPT}/{_name_at(train_state.clock)}", _encode(train_state))


def load_newest(folder: Folder) -> TrainState | None:
    """Returns the newest undamaged checkpoint, or None if none was ever written.

    Raises FatalError if the run has checkpoints or metrics, but no checkpoint can be read.
    """
    found = [(name, place) for place in (KEPT, RECENT) for name in _names(folder, place)]
    for name, place in sorted(found, reverse=True):
        path = folder.path(f"{place}/{name}")
        try:
            return _decode(folder.read(f"{place}/{name}") or b"", path)
        except DAMAGE as error:
            logger.warning("%s is damaged (%s); falling back to the one before.", path, error)
    if found or records.read_lines(folder, records.METRICS):
        raise FatalError(
            f"{folder.path(RECENT)} has no whole checkpoint to resume from. "
            "Restore one, or use another --root_dir."
        )
    return None


def load(folder: Folder, name: str) -> TrainState | None:
    """Returns the checkpoint in the file `name`, or None if there is no such file.

    Raises FatalError if the file is damaged.
    """
    try:
        data = folder.read(name)
        return None if data is None else _decode(data, folder.path(name))
    except DAMAGE as error:
        raise FatalError(f"{folder.path(name)} is not a whole checkpoint ({error}).") from None


def load_warm_start(path: str) -> TrainState:
    """Returns the checkpoint for --warmstart_path: a .npz file, or the newest in a run folder."""
    if path.endswith(".npz"):
        folder, name = posixpath.split(path)
        source = load(open_folder(folder or "."), name)
    else:
        source = load_newest(open_folder(path))
    if source is None:
        raise FatalError(f"--warmstart_path={path} is neither a run folder nor a checkpoint.")
    implied = {name: settings.show(value) for name, value in migrations.IMPLIED.items()}
    return copy.replace(source, fixed_settings=implied | source.fixed_settings)


def has_trained(folder: Folder) -> bool:
    """Returns True if the run has metrics, or a checkpoint besides the untrained one at step 0."""
    names = {*_names(folder, RECENT), *_names(folder, KEPT)}
    return bool(names - {_name_at(0)} or folder.read(records.METRICS))


def open_archive(data: bytes) -> Any:
    """Opens the bytes of a .npz archive. Unlike `np.load`, this accepts no other format."""
    return np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False)


def _names(folder: Folder, place: str) -> list[str]:
    return [name for name in folder.names_in(place) if _NAME.fullmatch(name)]


def _name_at(clock: int) -> str:
    return f"distrl-{clock:012d}.npz"


def _encode(train_state: TrainState) -> bytes:
    groups = {
        "variables": train_state.variables,
        "recent_info": train_state.recent_info,
        "feed": train_state.buffer,
        "source": train_state.source,
        "spaces": train_state.spaces,
        **{f"policy_{version}": policy for version, policy in train_state.policies.items()},
        **{f"shard_{shard}": state for shard, state in enumerate(train_state.shards)},
    }
    header = {name: getattr(train_state, name) for name in _IN_HEADER} | {
        "format_version": FORMAT_VERSION,
        "new_train_steps": train_state.new_train_steps,
        "code": train_state.code,
        "clock_unit": train_state.clock_unit,
        "rows_added": train_state.rows_added,
        "unrepeatable": train_state.unrepeatable,
        "observation_count": train_state.observations.size,
        "policy_versions": list(train_state.policies),
        "num_shards": len(train_state.shards),
        "groups": {group: list(arrays) for group, arrays in groups.items()},
    }
    archive = io.BytesIO()
    np.savez(
        archive,
        allow_pickle=False,
        header=np.frombuffer(json.dumps(header).encode(), np.uint8),
        observation_mean=train_state.observations.mean,
        observation_squared_deviations=train_state.observations.squared_deviations,
        recent_episodes=train_state.recent_episodes,
        **{f"{group}/{name}": groups[group][name] for group in groups for name in groups[group]},
    )
    return archive.getvalue()


def _decode(data: bytes, path: str) -> TrainState:
    with open_archive(data) as archive:
        if damaged := archive.zip.testzip():
            raise ValueError(f"wrong checksum for {damaged}")
        header = json.loads(archive["header"].tobytes())
        records.require_version(header["format_version"], FORMAT_VERSION, path)

        def group(group: str) -> Arrays:
            return {name: archive[f"{group}/{name}"] for name in header["groups"].get(group, ())}

        episodes, info = archive["recent_episodes"], group("recent_info")
        num_envs = int(header["fixed_settings"]["num_envs"])
        if header["format_version"] < 3:
            episodes, info = migrations.with_environments(episodes, info, num_envs)
        return TrainState(
            variables=group("variables"),
            policies={version: group(f"policy_{version}") for version in header["policy_versions"]},
            shards=[group(f"shard_{shard}") for shard in range(header["num_shards"])],
            observations=Moments(
                header["observation_count"],
                archive["observation_mean"].ravel(),
                archive["observation_squared_deviations"].ravel(),
            ),
            recent_episodes=episodes,
            recent_info=info,
            spaces=group("spaces"),
            code=header.get("code", {}),
            buffer=group("feed"),
            source=group("source"),
            clock_unit=header.get("clock_unit", "env_steps"),
            rows_added=header.get("rows_added", header["iteration"] * num_envs),
            new_train_steps=header.get("new_train_steps", 0),
            unrepeatable=tuple(header["unrepeatable"]),
            **{name: header[name] for name in _IN_HEADER},
        )
