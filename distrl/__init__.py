"""Distributed reinforcement learning on TensorFlow and Reverb. See docs/python.md."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.4.0"
__all__ = [
    "BatchedTask",
    "Callback",
    "DistrlError",
    "Event",
    "Policy",
    "Result",
    "load_policy",
    "train",
]

# Each is imported on first use, so that `import distrl` loads nothing.
_MODULES = {
    "BatchedTask": "distrl.envs.robots.batched",
    "Callback": "distrl.api.callbacks",
    "DistrlError": "distrl.errors",
    "Event": "distrl.api.callbacks",
    "Policy": "distrl.api.policy",
    "Result": "distrl.api.result",
    "load_policy": "distrl.api.policy",
    "train": "distrl.api.training",
}

if TYPE_CHECKING:
    from distrl.api.callbacks import Callback, Event
    from distrl.api.policy import Policy, load_policy
    from distrl.api.result import Result
    from distrl.api.training import train
    from distrl.envs.robots.batched import BatchedTask
    from distrl.errors import DistrlError
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'distrl' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
