"""PPO presets: settings tuned for each Gymnasium MuJoCo task, and TF-Agents' `schulman17`."""

from typing import Any

from distrl.algorithms.settings.ppo import PPOConfig
from distrl.config import settings
from distrl.config.env_config import EnvConfig

type Values = dict[str, Any]

# With dense rewards ELU learns sooner than tanh. With sparse rewards it may never find any.
_DENSE: Values = {"activation": "elu", "value_fc_layers": (128, 64), "entropy_regularization": 0.0}
# A low lambda reduces the advantages' variance. A high one lets the values anticipate a fall.
_MAY_FALL = _DENSE | {"lambda_value": 0.8, "value_lambda": 0.95}
_HALF_CHEETAH = _DENSE | {
    "discount_factor": 0.985,
    "learning_rate": 5e-4,
    "importance_ratio_clipping": 0.3,
    "initial_action_std": 0.4,
}
# If the discount is too high, or rises too soon, the hopper settles for standing still. With too
# low a discount or too little action noise, it dives forward.
_HOPPER = _MAY_FALL | {
    "entropy_regularization": 0.01,
    "lambda_value": 0.85,
    "discount_schedule": "linear(0.99,0.995,1.5e5)",
    "learning_rate": 9e-4,
    "initial_action_std": 0.9,
}
_WALKER = _MAY_FALL | {
    "entropy_regularization": 0.002,
    "lambda_value": 0.85,
    "learning_rate": 7e-4,
    "initial_action_std": 0.6,
}
_ANT = _MAY_FALL | {
    "value_fc_layers": (128, 128),
    "value_lambda": 0.9,
    "actor_fc_layers": (128, 128),
    "discount_factor": 0.97,
    "learning_rate": 5e-4,
    "initial_action_std": 0.45,
    "observation_cutoff": 27,  # The contact forces that follow are mostly noise.
}
_HUMANOID = _MAY_FALL | {
    "value_lambda": 0.9,
    "actor_fc_layers": (128, 64),
    "optimizer": "adam",
    "learning_rate": 7e-4,
    "initial_action_std": 0.4,
    "minibatch_size": 512,
}
# A stroke pays off only hundreds of steps later.
_SWIMMER: Values = {
    "activation": "elu",
    "discount_factor": 0.999,
    "lambda_value": 0.98,
    "initial_action_std": 1.0,
    "num_envs": 16,
    "envs_per_shard": 8,
    "collect_sequence_length": 256,
}
_ARM = _DENSE | {
    "discount_factor": 0.95,
    "lambda_value": 0.8,
    "learning_rate": 5e-4,
    "initial_action_std": 0.3,
}
# Without noise to keep knocking the pole over, the policy forgets how to catch it.
_POLE: Values = {"entropy_regularization": 0.05, "lambda_value": 0.95, "minibatch_size": 512}

_BY_TASK = {
    "HalfCheetah-v5": _HALF_CHEETAH,
    "Hopper-v5": _HOPPER,
    "Walker2d-v5": _WALKER,
    "Ant-v5": _ANT,
    "Humanoid-v5": _HUMANOID,
    "HumanoidStandup-v5": _HUMANOID,
    "Swimmer-v5": _SWIMMER,
    "Reacher-v5": _ARM,
    "Pusher-v5": _ARM,
    "InvertedPendulum-v5": _POLE,
    "InvertedDoublePendulum-v5": _POLE,
}

_SCHULMAN17: Values = {
    "num_envs": 1,
    "collect_sequence_length": 2048,
    "policy_lag": 0,
    "actor_fc_layers": (64, 64),
    "value_fc_layers": (64, 64),
    "activation": "tanh",
    "initializer": "orthogonal",
    "optimizer": "adam",
    "learning_rate": 3e-4,
    "minibatch_size": 64,
    "num_epochs": 10,
    "discount_factor": 0.99,
    "lambda_value": 0.95,
    "entropy_regularization": 0.0,
    "initial_action_std": 0.35,
    "recompute_advantages": False,
}

SCHEDULES = settings.schedules_of(PPOConfig)


def _name_for(env_name: str) -> str:
    return env_name.partition("-")[0].lower()


# The advantage floor preserves exploration on untuned tasks. Presets turn it off, because each
# already sets the action noise that its task needs.
PRESETS = {
    _name_for(name): values | {"advantage_floor": 0.0}
    for name, values in (_BY_TASK | {"schulman17": _SCHULMAN17}).items()
}


def tuned_for(env_name: str) -> str | None:
    """Returns the name of the preset tuned for a task, or None. `Hopper` means `Hopper-v5`."""
    return _name_for(env_name) if _BY_TASK.keys() & {env_name, f"{env_name}-v5"} else None


def default_for(env: EnvConfig) -> str | None:
    """Returns the name of the preset for a run that gives no --preset, or None.

    A task with its own `xml_file` gets none, because another robot needs other settings.
    """
    return None if "xml_file" in (env.env_kwargs or {}) else tuned_for(env.env_name)


def in_force(values: Values) -> Values:
    """Returns the values that a run really uses for the settings that its preset covers.

    `values` is the run's `Config.to_dict()`. A setting that a schedule can replace appears as that
    schedule if one is set, and otherwise as the plain value.
    """
    replaced = {}
    for plain, schedule in SCHEDULES.items():
        replaced[plain] = replaced[schedule] = schedule if values[schedule] else plain
    names = (replaced.get(name, name) for name in PRESETS[values["preset"]])
    return {name: values[name] for name in names}
