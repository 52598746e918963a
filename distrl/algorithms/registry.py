"""Lists the built-in algorithms, and finds the user's own. It does not import TensorFlow."""

import copy
from collections.abc import Iterable
from typing import Any

from distrl.algorithms.settings import a2c, awr, ddpg, dqn, ppo, presets, sac
from distrl.config import settings
from distrl.config.algorithm_spec import AlgorithmSpec
from distrl.config.cluster_config import ClusterConfig
from distrl.config.config import Config
from distrl.config.env_config import EnvConfig
from distrl.config.learning_config import LearningConfig
from distrl.config.model_config import ModelConfig
from distrl.config.settings import Setting
from distrl.errors import FatalError
from distrl.system import importing

_SPECS = (
    ppo.PPO_SPEC,
    ppo.DDPPO_SPEC,
    a2c.PG_SPEC,
    a2c.A2C_SPEC,
    a2c.IMPALA_SPEC,
    awr.AWR_SPEC,
    awr.SAMPLING_AWR_SPEC,
    dqn.DQN_SPEC,
    dqn.C51_SPEC,
    dqn.QRDQN_SPEC,
    ddpg.DDPG_SPEC,
    ddpg.TD3_SPEC,
    sac.SAC_SPEC,
    dqn.APEX_DQN_SPEC,
    ddpg.APEX_DDPG_SPEC,
)
ALGORITHMS = {spec.name: spec for spec in _SPECS}
_RESERVED = {"root_dir", "run_id", "clock", "format_version"}  # Most are keys of config.json.


def names_a_spec(algorithm: object) -> bool:
    """Returns True if a value of --algorithm is the path of an `AlgorithmSpec`, not of a class."""
    name = algorithm.partition(":")[2] if isinstance(algorithm, str) else ""
    return name == "SPEC" or name.endswith("_SPEC")


def spec_for(values: dict[str, Any]) -> AlgorithmSpec:
    """Returns the spec of the algorithm that the settings in `values` choose.

    A user's own spec is imported. A user's class is not imported here, and gets a copy of the spec
    that --based_on names. Raises `FatalError` for an unknown algorithm or an invalid spec.
    """
    algorithm, based_on = values.get("algorithm", "ppo"), values.get("based_on")
    is_own_class = isinstance(algorithm, str) and ":" in algorithm and not names_a_spec(algorithm)
    if based_on and not is_own_class:
        raise FatalError("--based_on is for an algorithm of your own: --algorithm=module:Class.")
    if names_a_spec(algorithm):
        return _imported(algorithm)
    flag, name = ("based_on", based_on or "ppo") if is_own_class else ("algorithm", algorithm)
    if not isinstance(name, str) or name not in ALGORITHMS:
        raise FatalError(f"--{flag} must be one of {', '.join(ALGORITHMS)}, not {name}.")
    return ALGORITHMS[name].derive(algorithm, algorithm) if is_own_class else ALGORITHMS[name]


def sections_for(spec: AlgorithmSpec) -> dict[str, list[Setting]]:
    """Returns the settings that apply to an algorithm, with its defaults, by help heading."""
    kinds = {
        "Run": Config,
        "Environment": EnvConfig,
        "Model": ModelConfig,
        "Algorithm": spec.settings,
    }
    return {
        heading: [
            copy.replace(_completed(each), default=spec.defaults.get(each.name, each.default))
            for each in settings.settings_of(kind)
            if each.name not in spec.without
        ]
        for heading, kind in kinds.items()
    }


def settings_for(spec: AlgorithmSpec) -> dict[str, Setting]:
    """Returns the settings that apply to an algorithm, with its defaults, by name."""
    return {each.name: each for section in sections_for(spec).values() for each in section}


def _completed(setting: Setting) -> Setting:
    """Adds the names of algorithms and presets, which `distrl.config` does not know, to a flag."""
    if setting.name == "algorithm":
        return copy.replace(setting, help=f"{setting.help} Built in: {', '.join(ALGORITHMS)}.")
    if setting.name == "preset":
        return copy.replace(setting, choices=tuple(presets.PRESETS))
    return setting


def _merged(specs: Iterable[AlgorithmSpec], known: dict[str, Setting]) -> dict[str, Setting]:
    """Returns the settings in `known` together with those of `specs`, by name.

    One parser reads the flags of all algorithms, so this raises `FatalError` if two flags of the
    same name differ in their type or in `fixed`.
    """
    merged = dict(known)
    for spec in specs:
        for name, each in settings_for(spec).items():
            other = merged.setdefault(name, each)
            if (each.kind, each.fixed) != (other.kind, other.fixed):
                raise FatalError(
                    f"{spec.name} declares --{name} with another type, or another choice of "
                    "`fixed`, than another algorithm does. Give it a name of its own."
                )
    return merged


def _imported(path: str) -> AlgorithmSpec:
    """Imports a user's `AlgorithmSpec`, and raises `FatalError` if it is not valid."""
    spec = importing.import_object(path, f"--algorithm={path}")
    is_spec = isinstance(spec, AlgorithmSpec) and isinstance(spec.settings, type)
    if not (is_spec and issubclass(spec.settings, LearningConfig)):
        raise FatalError(f"--algorithm={path} must be an AlgorithmSpec with a LearningConfig.")
    if "__dataclass_fields__" not in vars(spec.settings):
        raise FatalError(f"{spec.settings.__name__} needs @dataclasses.dataclass(frozen=True).")
    own = {each.name for each in settings.settings_of(spec.settings)}
    kinds = (Config, EnvConfig, ModelConfig, ClusterConfig)
    shared = {each.name for kind in kinds for each in settings.settings_of(kind)}
    for name in sorted(own & (shared | _RESERVED)):
        raise FatalError(f"{spec.name} declares --{name}, which every run has. Rename it.")
    for name in sorted(spec.defaults.keys() - settings_for(spec).keys() - set(spec.without)):
        raise FatalError(f"{spec.name} has a default for --{name}, which is not among its flags.")
    for name in sorted(set(spec.without) & {each.name for each in settings.settings_of(Config)}):
        raise FatalError(f"{spec.name} cannot be without --{name}, which every run has.")
    _merged([spec], SETTINGS)
    return spec


SETTINGS = _merged(_SPECS, {})  # The flags of all built-in algorithms, by name.
