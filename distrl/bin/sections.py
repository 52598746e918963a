"""The groups of flags that several commands share."""

import copy
from typing import Any

from distrl.bin.flags import ROOT_DIR, Given, Sections, section
from distrl.core import catalog, settings, starting
from distrl.core.config import SETTINGS, sections_for
from distrl.core.network_config import NetworkConfig

TRAINING = {"Run": [ROOT_DIR, *SETTINGS.values()]}
_SHARED = ("cluster_key", "connect_timeout_secs")
SERVING = section(NetworkConfig, "reverb_port", "insecure_open_port", "reverb_env", *_SHARED)
JOINING = section(NetworkConfig, "replay_buffer_server_address", *_SHARED)
LOG_DIR = copy.replace(ROOT_DIR, help="A run folder to keep this role's log in.")


def network(given: Given) -> NetworkConfig:
    return NetworkConfig(**settings.pick(NetworkConfig, given))


def training(given: Given) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in SETTINGS}


def for_algorithm(sections: Sections, given: Given) -> Sections:
    """For the help: the training flags of the algorithm given, with its defaults.

    Those are a preset's once one is named, or a task is, and then all that it sets is shown.
    """
    entry = catalog.entry_for(given)
    preset = starting.preset_for(given) if given.keys() & {"env_name", "preset"} else {}
    own = {
        heading: [copy.replace(s, rare=s.rare and s.name not in preset) for s in part]
        for heading, part in sections_for(entry.but(**preset)).items()
    }
    return own | sections | {"Run": [ROOT_DIR, *own["Run"]]}
