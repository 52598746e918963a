"""Builds a `Config` from flags. Given flags override a preset, which overrides the defaults."""

import math
from typing import Any

from distrl.algorithms import registry
from distrl.algorithms.settings import presets
from distrl.algorithms.settings.ppo import PPOConfig
from distrl.algorithms.settings.presets import Values
from distrl.config import settings
from distrl.config.config import Config
from distrl.config.env_config import EnvConfig
from distrl.config.model_config import ModelConfig
from distrl.errors import FatalError


def from_dict(values: Values) -> Config:
    """Returns the config with the settings in `values`, and defaults for the rest.

    This is the inverse of `Config.to_dict`, also after a round trip through JSON. It applies no
    preset. Raises `FatalError` for a setting that is unknown, invalid or for another algorithm.
    """
    spec = registry.spec_for(values)
    declared = registry.settings_for(spec)
    if unknown := values.keys() - declared.keys() - registry.SETTINGS.keys():
        raise FatalError(f"Unknown settings: {', '.join(sorted(unknown))}. Remove or rename them.")
    for name in sorted(values.keys() - declared.keys()):
        specs = registry.ALGORITHMS.values()
        owners = [other.name for other in specs if name in registry.settings_for(other)]
        raise FatalError(
            f"--{name} does not apply to --algorithm={values.get('algorithm', spec.name)}. "
            f"It is for {', '.join(owners)}."
        )
    given = {name: declared[name].from_json(value) for name, value in values.items()}
    for name, value in given.items():
        declared[name].check(value)
    values = spec.defaults | spec.settings.dependent_defaults(given) | given
    if values.get("tpu"):
        values.setdefault("strategy", "tpu")
    if "envs_per_shard" in spec.defaults.keys() - given.keys():
        num_envs = values.get("num_envs", declared["num_envs"].default)
        values["envs_per_shard"] = math.gcd(values["envs_per_shard"], num_envs)
    kinds: dict[str, Any] = {"env": EnvConfig, "model": ModelConfig, "learning": spec.settings}
    sections = {name: kind(**settings.pick(kind, values)) for name, kind in kinds.items()}
    return Config(**settings.pick(Config, values), **sections, spec=spec)


def new_config(given: Values) -> Config:
    """Returns the config of a new run that was started with the flags `given`."""
    preset = preset_for(given)
    try:
        return _config_of(given, preset)
    except FatalError as error:
        _config_of(given, {})  # Raises if the flags are invalid without the preset too.
        raise FatalError(
            f"{error} The preset {preset['preset']} set part of that; --preset=none turns it off."
        ) from None


def resumed_with(config: Config, given: Values) -> Config:
    """Returns the config of a saved run that is resumed with the flags `given`."""
    saved, schedules = config.to_dict(), settings.schedules_of(config.learning)
    # Settings that only make sense together are replaced together.
    replaced = {schedules[plain] for plain in schedules.keys() & given}
    if given.keys() & {"total_env_steps", "num_iterations"}:
        replaced |= {"total_env_steps", "num_iterations"}
    if given.get("strategy", "tpu" if given.get("tpu") else config.strategy) != config.strategy:
        replaced |= {"strategy", "num_replicas", "tpu"}
    replaced |= _left_to_follow(config, given)
    return from_dict({name: v for name, v in saved.items() if name not in replaced} | given)


def _left_to_follow(config: Config, given: Values) -> set[str]:
    """Returns the names of saved settings that a resumed run must derive again.

    These still hold a default that depends on another setting, which `given` may change.
    """
    saved, declared = config.to_dict(), registry.settings_for(config.spec)
    before, after = map(config.learning.dependent_defaults, (saved, saved | given))
    followers = {
        name
        for name in (before.keys() | after.keys()) & saved.keys()
        if saved[name] == before.get(name, declared[name].default)
    }
    preset = presets.PRESETS.get(saved["preset"], {})
    changed = {name for name, value in given.items() if saved.get(name, value) != value}
    if "lambda_value" in changed and saved.get("value_lambda") == preset.get("value_lambda"):
        followers.add("value_lambda")
    return followers


def preset_for(given: Values) -> Values:
    """Returns the settings of the preset that applies, with its name under "preset".

    Settings that would conflict with the flags `given` are left out. Without a preset, returns {}.
    """
    algorithm, env = given.get("algorithm", "ppo"), EnvConfig(**settings.pick(EnvConfig, given))
    name = given.get("preset", presets.default_for(env) if algorithm == "ppo" else None)
    if name is None:
        return {}
    if not issubclass(registry.spec_for(given).settings, PPOConfig):
        raise FatalError(f"--preset={name} is for PPO, not --algorithm={algorithm}.")
    values = presets.PRESETS[name] | {"preset": name}

    # A preset's cutoff is an index into its own task's default observation, and fits no other.
    reshaped = any(key.endswith("_observation") for key in env.env_kwargs or ())
    if reshaped or presets.default_for(env) != name:
        values.pop("observation_cutoff", None)
    if "lambda_value" in given:  # It then sets the value targets' lambda too, by default.
        values.pop("value_lambda", None)
    for plain in presets.SCHEDULES.keys() & given:
        values.pop(presets.SCHEDULES[plain], None)
    if given.get("num_envs", 0) % values.get("envs_per_shard", 1):
        del values["envs_per_shard"]
    return values


def _config_of(given: Values, preset: Values) -> Config:
    """Builds the config. PPO's default minibatch size becomes the nearest one that is valid."""
    choices, errors = [] if "minibatch_size" in given else _minibatches(preset | given), []
    for minibatch in choices or [{}]:
        try:
            return from_dict(preset | minibatch | given)
        except FatalError as error:
            errors.append(error)
    raise errors[0]


def _minibatches(values: Values) -> list[Values]:
    """Returns the minibatch sizes to try for PPO, or [] for another algorithm.

    They are the divisors of the batch size within a factor of two of the default, nearest first.
    """
    spec = registry.spec_for(values)
    if not issubclass(spec.settings, PPOConfig):
        return []
    values = {name: each.default for name, each in registry.settings_for(spec).items()} | values
    batch = values["num_envs"] * values["collect_sequence_length"]
    usual = min(values["minibatch_size"] or batch, batch)
    sizes = (n for n in range(usual // 2 or 1, 2 * usual + 1) if batch % n == 0)
    return [{"minibatch_size": n} for n in sorted(sizes, key=lambda n: abs(math.log(n / usual)))]
