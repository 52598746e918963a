"""The groups of flags that several commands share."""

import contextlib
import copy
from typing import Any

from distrl.algorithms import registry, resolve
from distrl.bin.flags import ROOT_DIR, Given, Sections, section
from distrl.config import settings
from distrl.config.cluster_config import ClusterConfig
from distrl.config.settings import Setting
from distrl.launch import runtime
from distrl.monitoring import logs

TRAINING = {"Run": [ROOT_DIR, *registry.SETTINGS.values()]}
_SHARED = ("cluster_key", "connect_timeout_secs")
SERVING = section(ClusterConfig, "reverb_port", "insecure_open_port", "reverb_env", *_SHARED)
JOINING = section(ClusterConfig, "replay_buffer_server_address", *_SHARED)
LOG_DIR = copy.replace(ROOT_DIR, help="A run folder to write this process's log file to.")


def cluster(given: Given) -> ClusterConfig:
    """Returns the `ClusterConfig` that the flags `given` describe."""
    return ClusterConfig(**settings.pick(ClusterConfig, given))


def training(given: Given) -> dict[str, Any]:
    """Returns those of the flags `given` that belong to the run's `Config`."""
    others = {ROOT_DIR.name, *(each.name for each in section(ClusterConfig))}
    return {name: value for name, value in given.items() if name not in others}


def own_flags(given: Given, *, in_learner: bool = False) -> list[Setting]:
    """Returns the flags of the user's `AlgorithmSpec`, if --algorithm or the saved run names one.

    The spec's module may import TensorFlow. Only the learner may claim accelerators, so they are
    hidden during the import unless `in_learner` is true.
    """
    algorithm = given.get("algorithm")
    if algorithm is None and given.get("root_dir"):
        folder = runtime.load("distrl.storage.files").open_folder(given["root_dir"])
        algorithm = runtime.load("distrl.launch.preflight").saved_algorithm(folder)
    if not registry.names_a_spec(algorithm):
        return []
    runtime.prepare()
    hiding = contextlib.nullcontext() if in_learner else runtime.hiding_accelerators()
    with hiding, logs.quiet_imports():
        spec = registry.spec_for({"algorithm": algorithm})
    return list(registry.settings_for(spec).values())


def for_algorithm(sections: Sections, given: Given) -> Sections:
    """Returns the help page's sections, with the flags and defaults of the algorithm given.

    If --preset or --env_name selects a preset, its values appear as the defaults, and every flag
    that it sets is listed, even a rare one.
    """
    if "algorithm" in given:
        own_flags(given)  # Imports a user's spec quietly.
    spec = registry.spec_for(given)
    preset = resolve.preset_for(given) if given.keys() & {"env_name", "preset"} else {}
    own = {
        heading: [copy.replace(s, rare=s.rare and s.name not in preset) for s in part]
        for heading, part in registry.sections_for(spec.derive(spec.name, **preset)).items()
    }
    return own | sections | {"Run": [ROOT_DIR, *own["Run"]]}
