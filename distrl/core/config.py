"""What a run does. Saved as `config.json`, and published by the learner to the other roles."""

import copy
import dataclasses
import math
from typing import Any, Self

from distrl.core import catalog, config_checks, presets, settings
from distrl.core.env_config import EnvConfig
from distrl.core.errors import FatalError
from distrl.core.learning_config import USUAL_TRAIN_LENGTH, LearningConfig, PPOConfig, ReplayConfig
from distrl.core.model_config import ModelConfig
from distrl.core.schedules import Schedule
from distrl.core.settings import Setting, setting

DEFAULT_ENV_STEPS = 1_000_000
MAX_ACTORS = 250
_USUAL_SHARD_SIZE = 16


@dataclasses.dataclass(frozen=True)
class Config:
    """Run"""

    algorithm: str = setting(
        "ppo", f"{', '.join(catalog.ALGORITHMS)}, or module:Class.", fixed=True
    )
    based_on: str | None = setting(
        None, "The algorithm whose flags your own takes. Unset: ppo.", fixed=True, rare=True
    )
    algorithm_kwargs: dict[str, Any] | None = setting(None, "Its arguments, as JSON.", rare=True)
    preset: str | None = setting(
        None,
        "A task's, schulman17 or none. Not given: a MuJoCo task's own.",
        choices=tuple(presets.PRESETS),
        fixed=True,
    )
    total_env_steps: int | None = setting(
        None, f"Budget in env steps, rounded up. Unset: {DEFAULT_ENV_STEPS:,}.", at_least=1
    )
    num_iterations: int | None = setting(
        None, "Budget in iterations instead.", at_least=1, rare=True
    )
    stop_at_return: float | None = setting(None, "Finish once train_return reaches this.")
    seed: int = setting(1, "Seed of everything random.", at_least=0, fixed=True)

    num_envs: int = setting(32, "Environments in all.", at_least=1, at_most=65_536, fixed=True)
    envs_per_shard: int | None = setting(
        None,
        f"Environments that one actor steps together. Unset: up to {_USUAL_SHARD_SIZE}.",
        at_least=1,
        fixed=True,
    )
    collect_sequence_length: int = setting(
        64, "Steps per environment per iteration.", at_least=1, fixed=True
    )
    num_actors: int | None = setting(
        None,
        "Actors that train starts (unset: by cores) or a learner expects.",
        at_least=1,
        at_most=MAX_ACTORS,
    )
    policy_lag: int = setting(
        0, "Updates that collection may run ahead of learning.", at_least=0, at_most=16, fixed=True
    )
    replay_capacity: int = setting(
        10_000,
        "Sequences a queue holds, or steps a replay buffer does.",
        at_least=1,
        at_most=2**31 - 1,
        rare=True,
    )
    step_timeout_secs: float = setting(
        60.0, "A longer environment call is a hang.", above=0, rare=True
    )

    strategy: str = setting(
        "default", "default, mirrored or tpu.", choices=("default", "mirrored", "tpu")
    )
    num_replicas: int | None = setting(
        None,
        "GPUs, TPU cores or logical CPUs. Unset: all there are.",
        at_least=1,
        at_most=256,
        rare=True,
    )
    tpu: str | None = setting(None, "local, or a TPU's name. Implies --strategy=tpu.", rare=True)
    learner_threads: int = setting(
        1, "CPU threads per matrix product; changes rounding.", at_least=1, at_most=256, rare=True
    )

    policy_save_interval: int = setting(
        5_000, "Train steps between exports; 0 is first and last only.", at_least=0, rare=True
    )
    eval_interval: int | None = setting(
        None, "Train steps between evaluations; 0 is off. Unset: about ten a run.", at_least=0
    )
    eval_episodes: int = setting(10, "Episodes per evaluation.", at_least=1)
    eval_video: bool = setting(False, "Record an episode at each evaluation.", rare=True)
    summary_interval: int = setting(
        200, "Train steps between TensorBoard points; 0 is off.", at_least=0, rare=True
    )
    debug_summaries: bool = setting(False, "Add histograms of the batch.", rare=True)
    summarize_grads_and_vars: bool = setting(
        False, "Add histograms of gradients and variables.", rare=True
    )
    checkpoint_interval_secs: float = setting(
        15.0, "Time between checkpoints.", at_least=0, rare=True
    )
    checkpoints_at: tuple[int, ...] = setting(
        (), "Env steps whose checkpoints stay.", at_least=1, rare=True
    )

    env: EnvConfig = dataclasses.field(default_factory=EnvConfig)
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)
    learning: LearningConfig = dataclasses.field(default_factory=PPOConfig)

    def __post_init__(self) -> None:
        settings.check(self)
        config_checks.check(self)

    def learning_as[T: LearningConfig](self, kind: type[T]) -> T:
        """The algorithm's settings, for code that needs them to be of some kind."""
        if not isinstance(self.learning, kind):
            names = [n for n, entry in catalog.ALGORITHMS.items() if issubclass(entry.config, kind)]
            raise FatalError(f"--algorithm={self.algorithm} needs --based_on={' or '.join(names)}.")
        return self.learning

    @property
    def shard_size(self) -> int:
        per_learner = self.num_envs // math.gcd(self.num_envs, self.num_learners)
        divisors = (n for n in range(_USUAL_SHARD_SIZE, 0, -1) if per_learner % n == 0)
        return self.envs_per_shard or next(divisors)

    @property
    def num_shards(self) -> int:
        return self.num_envs // self.shard_size

    @property
    def batch_size(self) -> int:
        """Env steps per iteration."""
        return self.num_envs * self.collect_sequence_length

    @property
    def replays(self) -> bool:
        """Whether the algorithm learns from a buffer of past sequences."""
        return isinstance(self.learning, ReplayConfig)

    @property
    def buffer_capacity(self) -> int:
        """Of the replay buffer, in sequences."""
        return self.replay_capacity // self.collect_sequence_length

    @property
    def update_size(self) -> int:
        """Steps in the batch of one update. From replay, it is whole sequences and minibatches."""
        if not self.replays:
            return self.batch_size
        cycle = (self.learning.minibatch_size or 1) * self.learning.actor_period
        unit = math.lcm(cycle, self.collect_sequence_length)
        return max(int(self.batch_size * self.learning.samples_per_step) // unit, 1) * unit

    def updates_due(self, iteration: int) -> int:
        """From replay, in the round after `iteration` finished ones. Fractions are carried over."""
        rate = self.batch_size * self.learning.samples_per_step / self.update_size
        return int((iteration + 1) * rate) - int(iteration * rate)

    @property
    def minibatch_size(self) -> int:
        return self.learning.minibatch_size or self.update_size

    @property
    def num_learners(self) -> int:
        return self.learning.learners

    @property
    def train_length(self) -> int:
        """Steps in each sample of a minibatch."""
        if not self.model.has_memory:
            return 1
        length = self.collect_sequence_length
        divisors = (n for n in range(USUAL_TRAIN_LENGTH, length) if length % n == 0)
        return self.learning.piece_length or next(divisors, length)

    def schedule(self, name: str, otherwise: object) -> Schedule:
        """The schedule that the setting `name` holds, or if it is unset, another."""
        text = getattr(self.learning, name) or str(otherwise)
        return Schedule.parse(text, self.final_env_steps, name)

    def rate_schedule(self, name: str = "learning_rate", *, decays: bool = True) -> Schedule:
        """Without a schedule, a rate decays to 0 at the budget's end, if the algorithm's do."""
        rate = getattr(self.learning, name)
        plain = f"linear({rate}, 0)" if decays and self.learning.rate_decays else rate
        return self.schedule(f"{name}_schedule", plain)

    @property
    def final_iteration(self) -> int:
        env_steps = self.total_env_steps or DEFAULT_ENV_STEPS
        return self.num_iterations or -(-env_steps // self.batch_size)

    @property
    def final_env_steps(self) -> int:
        """The budget, rounded up to a whole iteration."""
        return self.final_iteration * self.batch_size

    def policy_version_for(self, round_number: int) -> int:
        """The policy that collects a round. Version v is the policy after v iterations."""
        return max(0, round_number - self.policy_lag)

    def to_dict(self) -> dict[str, Any]:
        """Every setting under its flag's name, with the defaults that depend on others resolved."""
        without = catalog.entry_for(vars(self)).without
        sections = map(settings.values_of, (self, self.env, self.model, self.learning))
        values = {
            name: v for section in sections for name, v in section.items() if name not in without
        }
        values["envs_per_shard"] = self.shard_size
        if not self.num_iterations:
            values["total_env_steps"] = self.total_env_steps or DEFAULT_ENV_STEPS
        return values

    def fixed_settings(self) -> dict[str, str]:
        """Those that cannot change once a run has trained, as they would be typed."""
        return {n: settings.show(v) for n, v in self.to_dict().items() if SETTINGS[n].fixed}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """The inverse of `to_dict`, also after a trip through JSON."""
        if unknown := values.keys() - SETTINGS.keys():
            raise FatalError(f"Unknown settings: {', '.join(sorted(unknown))}.")
        values = {name: SETTINGS[name].from_json(value) for name, value in values.items()}
        if values.get("tpu"):
            values.setdefault("strategy", "tpu")
        algorithm, entry = values.get("algorithm", "ppo"), catalog.entry_for(values)
        for name in values.keys() - _names_for(entry):
            owners = [n for n, other in catalog.ALGORITHMS.items() if name in _names_for(other)]
            raise FatalError(
                f"--{name} does not apply to --algorithm={algorithm}. "
                f"It is for {', '.join(owners)}."
            )
        values = _with_defaults(values, entry.defaults)
        kinds: dict[str, Any] = {"env": EnvConfig, "model": ModelConfig, "learning": entry.config}
        sections = {name: kind(**settings.pick(kind, values)) for name, kind in kinds.items()}
        return cls(**settings.pick(cls, values), **sections)


def _with_defaults(given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """An algorithm's settings give way to what was given along with them."""
    values = defaults | given
    if "envs_per_shard" in defaults.keys() - given.keys():
        values["envs_per_shard"] = math.gcd(values["envs_per_shard"], values["num_envs"])
    if given.get("target_update_period", 1) > 1 and "target_update_tau" not in given:
        values["target_update_tau"] = 1.0
    return values


def sections_for(entry: catalog.Entry) -> dict[str, list[Setting]]:
    """The settings that apply to an algorithm, by heading, with its defaults."""
    kinds = {
        "Run": Config,
        "Environment": EnvConfig,
        "Model": ModelConfig,
        "Algorithm": entry.config,
    }
    return {
        heading: [
            copy.replace(each, default=entry.defaults.get(each.name, each.default))
            for each in settings.settings_of(kind)
            if each.name not in entry.without
        ]
        for heading, kind in kinds.items()
    }


def _names_for(entry: catalog.Entry) -> set[str]:
    return {each.name for section in sections_for(entry).values() for each in section}


_KINDS = (Config, EnvConfig, ModelConfig, *(entry.config for entry in catalog.ALGORITHMS.values()))
SETTINGS = {
    each.name: each for kind in dict.fromkeys(_KINDS) for each in settings.settings_of(kind)
}
