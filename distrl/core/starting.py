"""The settings of a new run: those given, over a preset's, over the algorithm's defaults."""

import math

from distrl.core import catalog, presets, settings
from distrl.core.config import SETTINGS, Config
from distrl.core.env_config import EnvConfig
from distrl.core.errors import FatalError
from distrl.core.learning_config import PPOConfig
from distrl.core.presets import Values


def new_config(given: Values) -> Config:
    preset = preset_for(given)
    try:
        return _config_of(given, preset)
    except FatalError as error:
        _config_of(given, {})  # Raises if the preset is not to blame.
        raise FatalError(
            f"{error} The preset {preset['preset']} set part of that; --preset=none turns it off."
        ) from None


def preset_for(given: Values) -> Values:
    """The name and the settings of the preset that applies, fitted to what was given."""
    algorithm, env = given.get("algorithm", "ppo"), EnvConfig(**settings.pick(EnvConfig, given))
    name = given.get("preset", presets.usual_for(env) if algorithm == "ppo" else None)
    if name is None:
        return {}
    if not issubclass(catalog.entry_for(given).config, PPOConfig):
        raise FatalError(f"--preset={name} is for PPO, not --algorithm={algorithm}.")
    values = presets.PRESETS[name] | {"preset": name}

    # A cutoff holds only for the observation that it was counted in.
    reshaped = any(key.endswith("_observation") for key in env.env_kwargs or ())
    if reshaped or presets.usual_for(env) != name:
        values.pop("observation_cutoff", None)
    if "lambda_value" in given:  # It is the value's too, unless that is given its own.
        values.pop("value_lambda", None)
    for plain in presets.SCHEDULES.keys() & given:
        values.pop(presets.SCHEDULES[plain], None)
    if given.get("num_envs", 0) % values.get("envs_per_shard", 1):
        del values["envs_per_shard"]
    return values


def _config_of(given: Values, preset: Values) -> Config:
    """PPO takes the minibatch nearest to its usual one that the other settings allow."""
    choices, errors = [] if "minibatch_size" in given else _minibatches(preset | given), []
    for minibatch in choices or [{}]:
        try:
            return Config.from_dict(preset | minibatch | given)
        except FatalError as error:
            errors.append(error)
    raise errors[0]


def _minibatches(values: Values) -> list[Values]:
    """Divisors of PPO's batch within a factor of two of its minibatch, the nearest first."""
    entry = catalog.entry_for(values)
    values = {name: each.default for name, each in SETTINGS.items()} | entry.defaults | values
    if not issubclass(entry.config, PPOConfig):
        return []
    batch = values["num_envs"] * values["collect_sequence_length"]
    usual = min(values["minibatch_size"], batch)
    sizes = (n for n in range(usual // 2 or 1, 2 * usual + 1) if batch % n == 0)
    return [{"minibatch_size": n} for n in sorted(sizes, key=lambda n: abs(math.log(n / usual)))]
