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
    if not issubclass(catalog.entry_for(algorithm, given.get("based_on")).config, PPOConfig):
        raise FatalError(f"--preset={name} is for PPO, not --algorithm={algorithm}.")
    values = presets.PRESETS[name] | {"preset": name}

    # A cutoff holds only for the observation that it was counted in.
    reshaped = any(key.endswith("_observation") for key in env.env_kwargs or ())
    if reshaped or presets.usual_for(env) != name:
        values.pop("observation_cutoff", None)
    if "lambda_value" in given:  # It is the value's too, unless that is given its own.
        values.pop("value_lambda", None)
    return values


def _config_of(given: Values, preset: Values) -> Config:
    """PPO's usual sizes are fitted to the batch that was asked for."""
    entry = catalog.entry_for(given.get("algorithm", "ppo"), given.get("based_on"))
    usual = {name: each.default for name, each in SETTINGS.items()} | entry.defaults | preset
    fitted, values = {}, usual | given
    if issubclass(entry.config, PPOConfig):
        batch = values["num_envs"] * values["collect_sequence_length"]
        fitted["minibatch_size"] = _divisor_near(usual["minibatch_size"], batch)
    if "envs_per_shard" in preset:
        fitted["envs_per_shard"] = _divisor_near(usual["envs_per_shard"], values["num_envs"])
    return Config.from_dict(preset | fitted | given)


def _divisor_near(size: int, whole: int) -> int:
    """Within a factor of two. If there is none, `size` stays, and the config refuses it."""
    near = [n for n in range(size // 2, 2 * size + 1) if whole % n == 0]
    return min(near, key=lambda n: abs(math.log(n / size)), default=min(size, whole))
