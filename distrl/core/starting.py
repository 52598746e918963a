"""The settings of a new run: those given, over a preset's, over the algorithm's defaults."""

import math

from distrl.core import catalog, presets, settings
from distrl.core.config import SETTINGS, Config, with_defaults
from distrl.core.env_config import EnvConfig
from distrl.core.errors import FatalError
from distrl.core.learning_config import PPOConfig
from distrl.core.presets import Values


def new_config(given: Values) -> Config:
    preset = preset_for(given)
    try:
        return Config.from_dict(with_defaults(given, preset))
    except FatalError as error:
        Config.from_dict(given)  # Raises if the preset is not to blame.
        raise FatalError(
            f"{error} The preset {preset['preset']} set part of that; --preset=none turns it off."
        ) from None


def preset_for(given: Values) -> Values:
    """The name and the settings of the preset that applies, fitted to what was given."""
    algorithm, env = given.get("algorithm", "ppo"), EnvConfig(**settings.pick(EnvConfig, given))
    name = given.get("preset", presets.usual_for(env) if algorithm == "ppo" else None)
    if name is None:
        return {}
    if not issubclass(catalog.entry_for(algorithm, given.get("based_on")).config, PPOConfig):
        raise FatalError(f"--preset={name} is for PPO, not --algorithm={algorithm}.")
    values = presets.PRESETS[name] | {"preset": name}

    # A cutoff holds only for the observation that it was counted in.
    reshaped = any(key.endswith("_observation") for key in env.env_kwargs or ())
    if reshaped or presets.usual_for(env) != name:
        values.pop("observation_cutoff", None)
    if "lambda_value" in given:  # It is the value's too, unless that is given its own.
        values.pop("value_lambda", None)
    if "minibatch_size" in values:
        sides = ("num_envs", "collect_sequence_length")
        batch = math.prod((values | given).get(side, SETTINGS[side].default) for side in sides)
        values["minibatch_size"] = math.gcd(values["minibatch_size"], batch)
    return values
