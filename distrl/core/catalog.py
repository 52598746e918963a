"""The algorithms by name: where each one's code is, and its settings. Loads none of them."""

from typing import Any, NamedTuple

from distrl.core import learning_config as configs
from distrl.core.errors import FatalError


class Entry(NamedTuple):
    path: str  # Of its class, within `distrl.algorithms`.
    config: type[configs.LearningConfig]
    defaults: dict[str, Any]  # Where they differ from the settings' own.
    without: tuple[str, ...] = ()  # Settings that it would have, but that do not apply.

    def but(self, **defaults: Any) -> "Entry":
        return self._replace(defaults=self.defaults | defaults)


_PPO = Entry("ppo:PPO", configs.PPOConfig, {}).but(
    optimizer="soap", initializer="small_orthogonal", lambda_value=0.9
)

# Without PPO's many updates noise hardly shrinks, and clipped noise pushes the mean off its target.
_LITTLE_NOISE = {"initial_action_std": 0.3}
_ONE_STEP: dict[str, Any] = {"minibatch_size": None, "policy_save_interval": 2_000}
_ONE_STEP |= {"summary_interval": 40, "collect_sequence_length": 16}
_A2C = Entry("a2c:A2C", configs.A2CConfig, _ONE_STEP | _LITTLE_NOISE).but(
    learning_rate=2e-3, value_learning_rate=1e-3, value_updates=8
)
_IMPALA = Entry("impala:Impala", configs.ImpalaConfig, _A2C.defaults, ("advantage", "n_step"))

_REPLAY: dict[str, Any] = {
    "num_envs": 16,
    "collect_sequence_length": 16,
    "replay_capacity": 1_000_000,
}
_REPLAY |= {"policy_lag": 1, "gradient_clipping": 10.0}
_AWR = _REPLAY | {"replay_capacity": 20_000, "samples_per_insert": 8.0, "entropy_regularization": 0}
_AWR |= _LITTLE_NOISE

_NO_MEMORY = ("memory_size", "memory_layers", "memory_length", "attention_heads", "share_torso")
_Q = _REPLAY | {"activation": "relu"}
_DISCRETE = _Q | {"minibatch_size": 64, "samples_per_insert": 16.0, "decay_learning_rate": True}
_NO_ACTOR = (*_NO_MEMORY, "actor_fc_layers", "shared_fc_layers")
_DQN = Entry("dqn:DQN", configs.DQNConfig, _DISCRETE, _NO_ACTOR)

_CONTINUOUS = _Q | {"actor_fc_layers": (128, 128), "value_fc_layers": (128, 128)}
_CONTINUOUS |= {"minibatch_size": 128, "initial_collect_steps": 5_000}
_CONTINUOUS |= {"gradient_clipping": None, "target_update_tau": 0.02}
_NOT_SHARED = (*_NO_MEMORY, "shared_fc_layers")
_DDPG = Entry("ddpg:DDPG", configs.DDPGConfig, _CONTINUOUS, _NOT_SHARED)


def _apex(entry: Entry, path: str, schedule: str) -> Entry:
    prioritized = entry.but(priority_exponent=0.6, envs_per_shard=4)
    return prioritized._replace(path=path, without=(*entry.without, schedule))


ALGORITHMS = {
    "ppo": _PPO,
    "ddppo": _PPO._replace(config=configs.DDPPOConfig).but(minibatch_size=512),
    "pg": _A2C.but(advantage="monte_carlo", learning_rate=1e-3),
    "a2c": _A2C,
    "impala": _IMPALA.but(policy_lag=3, learning_rate=5e-4),
    "awr": Entry("awr:AWR", configs.AWRConfig, _AWR),
    "sampling_awr": Entry("awr:SamplingAWR", configs.SamplingAWRConfig, _AWR),
    "dqn": _DQN,
    "c51": _DQN._replace(path="c51:C51", config=configs.C51Config).but(num_atoms=51),
    "qrdqn": _DQN._replace(path="qrdqn:QRDQN", config=configs.QRDQNConfig),
    "ddpg": _DDPG,
    "td3": _DDPG._replace(path="td3:TD3", config=configs.TD3Config).but(
        exploration_noise="gaussian"
    ),
    "sac": Entry("sac:SAC", configs.SACConfig, _CONTINUOUS, _NOT_SHARED),
    "apex_dqn": _apex(_DQN, "apex:ApexDQN", "epsilon_schedule"),
    "apex_ddpg": _apex(_DDPG, "apex:ApexDDPG", "noise_schedule").but(exploration_noise="gaussian"),
}


def entry_for(values: dict[str, Any]) -> Entry:
    """The user's own algorithm has the settings of the one that it is based on."""
    algorithm, based_on = values.get("algorithm", "ppo"), values.get("based_on")
    if isinstance(algorithm, str) and ":" in algorithm:
        flag, name = "based_on", based_on or "ppo"
    elif based_on:
        raise FatalError("--based_on is for an algorithm of your own: --algorithm=module:Class.")
    else:
        flag, name = "algorithm", algorithm
    if not isinstance(name, str) or name not in ALGORITHMS:
        raise FatalError(f"--{flag} must be one of {', '.join(ALGORITHMS)}, not {name}.")
    return ALGORITHMS[name]
