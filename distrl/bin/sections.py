"""The groups of flags that several commands share."""

import dataclasses
from typing import Any

from distrl.bin.flags import ROOT_DIR, Given, section
from distrl.core import settings
from distrl.core.config import SETTINGS, Config, PPOConfig
from distrl.core.env_config import EnvConfig
from distrl.core.model_config import ModelConfig
from distrl.core.network_config import NetworkConfig

TRAINING = {
    "Run": [ROOT_DIR, *section(Config)],
    "Environment": section(EnvConfig),
    "Model": section(ModelConfig),
    "PPO": section(PPOConfig),
}
_SHARED = ("cluster_key", "connect_timeout_secs")
SERVING = section(NetworkConfig, "reverb_port", "insecure_open_port", *_SHARED)
JOINING = section(NetworkConfig, "replay_buffer_server_address", *_SHARED)
LOG_DIR = dataclasses.replace(ROOT_DIR, help="A run folder to keep this role's log in.")


def network(given: Given) -> NetworkConfig:
    return NetworkConfig(**settings.pick(NetworkConfig, given))


def training(given: Given) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in SETTINGS}
