"""Converts the settings and checkpoints of earlier releases to the newest format."""

from typing import Any

import numpy as np

from distrl.core.environment import Arrays

# Settings that earlier formats lack, with the values that their runs had.
IMPLIED: dict[str, Any] = {
    "network": "mlp",
    "activation": "tanh",
    "initializer": "orthogonal",
    "optimizer": "adam",
    "preset": None,
    "observation_cutoff": None,
    "normalize_rewards": False,
}
_IMPLIED_FOR_PPO = {"value_lambda": None, "discount_schedule": None, "advantage_floor": 0.0}
_IMPLIED_FOR_REPLAY = {"decay_learning_rate": False}


def upgraded(saved: dict[str, Any], version: int) -> dict[str, Any]:
    """Returns the settings `saved` in a config.json of format `version`, in the newest format.

    Settings that the old format lacks get the values that its runs had.
    """
    if version >= 4:
        return saved
    for_ppo = _IMPLIED_FOR_PPO if "use_gae" in saved else {}
    for_replay = _IMPLIED_FOR_REPLAY if "samples_per_insert" in saved else {}
    implied = IMPLIED | for_ppo | for_replay
    return saved | {name: value for name, value in implied.items() if name not in saved}


def with_environments(
    episodes: np.ndarray, info: Arrays, num_envs: int
) -> tuple[np.ndarray, Arrays]:
    """Adds the environment column that recent episodes lack in checkpoints before format 3.

    `episodes` [N, 2] holds returns and lengths, and is dealt to the `num_envs` environments in
    turn. Returns the episodes [N, 3], and each `info` array padded at its start with NaN to length
    N.
    """
    count = len(episodes)
    padded = {name: np.append(np.full(count, np.nan), x)[len(x) :] for name, x in info.items()}
    return np.column_stack([episodes, np.arange(count) % num_envs]), padded
