"""Loads initial weights from a file, for `--warmstart_path` and `--initializer=FILE.npy`."""

import io
import posixpath

import numpy as np

from distrl.config.model_config import ModelConfig
from distrl.core import space_codec
from distrl.core.algorithm import Algorithm
from distrl.core.policy import name_of
from distrl.core.spaces import Readings, Spaces
from distrl.errors import FatalError
from distrl.monitoring import console
from distrl.ops.moments import Moments
from distrl.storage import checkpoints, torso_names
from distrl.storage.files import open_folder

# Settings that change what the weights mean without changing their shapes.
_MUST_MATCH = {"activation", "observation_cutoff", "min_q_value", "max_q_value"}
# This variable is not loaded, so that the value normalization adapts quickly to the new rewards.
_TARGET_RATE = "value/target_rate"


def readings(path: str, spaces: Spaces) -> Readings:
    """Returns the readings (input scaling) for a run that warm-starts from `path`.

    Observations take the checkpoint's readings, because its weights were trained with them. An
    action's reading depends on its bounds, so actions keep the readings in `spaces`.
    """
    stored = checkpoints.load_warm_start(path).spaces
    theirs = space_codec.decode(stored) if stored else spaces.with_readings({})
    shapes = [[leaf.shape for leaf in each.observation.leaves] for each in (theirs, spaces)]
    if shapes[0] != shapes[1]:
        return spaces.readings  # `apply` reports the mismatch later.
    actions = set(spaces.action.names("action"))
    own = {name: each for name, each in spaces.readings.items() if name in actions and stored}
    return {name: each for name, each in theirs.readings.items() if name not in actions} | own


def apply(config: ModelConfig, algorithm: Algorithm) -> Moments | None:
    """Assigns the initial weights that `config` names, if any, to the algorithm's variables.

    Returns the observation statistics of the --warmstart_path checkpoint, or None without that
    flag.
    """
    if config.initializer_file:
        _load_kernels(config.initializer_file, algorithm)
    return _load_run(config.warmstart_path, algorithm) if config.warmstart_path else None


def _load_kernels(path: str, algorithm: Algorithm) -> None:
    folder, name = posixpath.split(path)
    data = open_folder(folder or ".").read(name)
    if data is None:
        raise FatalError(f"--initializer: there is no file {path}.")
    try:
        weights = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        weights = np.asarray_chkfinite(weights, np.float32)
    except (ValueError, TypeError) as error:
        raise FatalError(f"--initializer: {path} is not an array of numbers: {error}.") from None
    kernels = [variable for variable in algorithm.network_variables if variable.shape.rank > 1]
    fitting = [kernel for kernel in kernels if kernel.shape == weights.shape]
    if not fitting:
        shapes = ", ".join(dict.fromkeys(str(kernel.shape) for kernel in kernels))
        raise FatalError(
            f"--initializer: {path} has shape {weights.shape}, and the kernels have {shapes}."
        )
    for kernel in fitting:
        kernel.assign(weights)
    console.say(f"From {path}: {', '.join(map(name_of, fitting))}.")


def _load_run(path: str, algorithm: Algorithm) -> Moments:
    """Loads into `algorithm` the weights at `path`, a checkpoint file or a run folder.

    Returns the checkpoint's observation statistics. Every policy variable must match. Other
    networks take the variables whose names and shapes match. The optimizer's state is not loaded.
    """
    names = map(name_of, algorithm.network_variables)
    source = torso_names.renumbered(checkpoints.load_warm_start(path), names)
    theirs: dict[str, object] = {name: array.shape for name, array in source.policy.items()}
    ours: dict[str, object] = {name_of(v): tuple(v.shape) for v in algorithm.policy.variables}
    wanted, had = algorithm.config.fixed_settings(), source.fixed_settings
    for name in _MUST_MATCH & wanted.keys() & had.keys():
        theirs[f"--{name}"], ours[f"--{name}"] = had[name], wanted[name]
    reward_scale = [each for each in algorithm.variables if name_of(each) == "reward_scale"]
    for name in sorted(ours | theirs):
        if ours.get(name) != theirs.get(name):
            raise FatalError(
                f"--warmstart_path={path} ({had.get('algorithm', 'ppo')}) has another network: "
                f"{name} is {theirs.get(name, 'absent')} there and {ours.get(name, 'absent')} here."
            )
    for variable in [*algorithm.network_variables, *reward_scale]:
        value = source.variables.get(name_of(variable))
        if (
            value is not None
            and value.shape == variable.shape
            and name_of(variable) != _TARGET_RATE
        ):
            variable.assign(value)
    console.say(f"Starting from the weights of {path} at {source.clock:,} steps.")
    return source.observations
