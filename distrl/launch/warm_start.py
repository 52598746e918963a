"""First weights that come from a file: `--warmstart_path` and `--initializer=FILE.npy`."""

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

_UNSEEN_IN_SHAPES = {"activation", "observation_cutoff", "min_q_value", "max_q_value"}
_PACE = "value/target_rate"  # It starts anew, so that the values' units follow the new rewards.


def readings(path: str, spaces: Spaces) -> Readings:
    """Those of the run that is started from, whose weights are made for them.

    An action's reading follows its bounds, so it stays as `spaces` has it.
    """
    stored = checkpoints.to_start_from(path).spaces
    theirs = space_codec.decode(stored) if stored else spaces.with_readings({})
    shapes = [[leaf.shape for leaf in each.observation.leaves] for each in (theirs, spaces)]
    if shapes[0] != shapes[1]:
        return spaces.readings  # `apply` says what does not fit.
    actions = set(spaces.action.names("action"))
    own = {name: each for name, each in spaces.readings.items() if name in actions and stored}
    return {name: each for name, each in theirs.readings.items() if name not in actions} | own


def apply(config: ModelConfig, algorithm: Algorithm) -> Moments | None:
    """Sets the algorithm's variables. Returns the statistics behind its normalizer, if any."""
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
    """The whole policy must fit. Of the other networks, what fits is taken; no optimizer is."""
    names = map(name_of, algorithm.network_variables)
    source = torso_names.renumbered(checkpoints.to_start_from(path), names)
    theirs: dict[str, object] = {name: array.shape for name, array in source.policy.items()}
    ours: dict[str, object] = {name_of(v): tuple(v.shape) for v in algorithm.policy.variables}
    wanted, had = algorithm.config.fixed_settings(), source.fixed_settings
    for name in _UNSEEN_IN_SHAPES & wanted.keys() & had.keys():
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
        if value is not None and value.shape == variable.shape and name_of(variable) != _PACE:
            variable.assign(value)
    console.say(f"Starting from the weights of {path} at {source.env_steps:,} steps.")
    return source.observations
