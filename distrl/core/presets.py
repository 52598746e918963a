"""Sets of PPO settings: one tuned for each of gymnasium's MuJoCo tasks, and TF-Agents' own."""

from typing import Any

from distrl.core.env_config import EnvConfig

Values = dict[str, Any]

# With dense rewards ELU learns sooner than tanh. With sparse ones it may find none.
_DENSE: Values = {"activation": "elu", "value_fc_layers": (128, 64), "entropy_regularization": 0.0}
# A short lambda cuts the advantages' noise, and a long one lets the values see a fall coming.
_MAY_FALL = _DENSE | {"lambda_value": 0.8, "value_lambda": 0.95}
_HALF_CHEETAH = _DENSE | {
    "discount_factor": 0.985,
    "learning_rate": 5e-4,
    "initial_action_std": 0.4,
}
# With less noise, a hopper may settle for standing still.
_HOPPER = _MAY_FALL | {
    "entropy_regularization": 0.005,
    "discount_factor": 0.995,
    "learning_rate": 1.3e-3,
    "initial_action_std": 0.9,
}
_WALKER = _MAY_FALL | {
    "discount_factor": 0.995,
    "learning_rate": 8e-4,
    "initial_action_std": 0.6,
    "minibatch_size": 512,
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


def _name_for(env_name: str) -> str:
    return env_name.partition("-")[0].lower()


PRESETS = {_name_for(task): values for task, values in _BY_TASK.items()}
PRESETS["schulman17"] = _SCHULMAN17


def usual_for(env: EnvConfig) -> str | None:
    """The preset of a run that names none. Another robot would need other settings."""
    stock = env.env_name in _BY_TASK and "xml_file" not in (env.env_kwargs or {})
    return _name_for(env.env_name) if stock else None


def in_force(name: str, values: Values) -> Values:
    """What a run with these `values` has of the preset, which is all that no flag overrode."""
    return {setting: v for setting, v in PRESETS[name].items() if values[setting] == v}
