"""What a run does. Saved as `config.json`, and published by the learner to the other roles."""

import dataclasses
import math
from typing import Any, TypeVar

from distrl.core import catalog, settings
from distrl.core.env_config import EnvConfig
from distrl.core.errors import FatalError
from distrl.core.learning_config import USUAL_TRAIN_LENGTH, LearningConfig, PPOConfig, ReplayConfig
from distrl.core.model_config import ModelConfig
from distrl.core.schedules import Schedule
from distrl.core.settings import Setting, setting

DEFAULT_ENV_STEPS = 1_000_000
MAX_ACTORS = 250
MAX_SAMPLES_PER_UPDATE = 2**28  # The epochs' permutations, 4 bytes a sample, are held at once.
_USUAL_SHARD_SIZE = 16

_Learning = TypeVar("_Learning", bound=LearningConfig)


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
        "Sequences a queue holds, or steps a replay table does.",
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
    tpu: str | None = setting(None, "local, or a TPU's name. Implies --strategy=tpu.")
    learner_threads: int = setting(
        1, "CPU threads per matrix product; changes rounding.", at_least=1, at_most=256, rare=True
    )

    policy_save_interval: int = setting(
        5_000, "Train steps between exports; 0 is first and last only.", at_least=0, rare=True
    )
    eval_interval: int = setting(20_000, "Train steps between evaluations; 0 is off.", at_least=0)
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
        self._check_batch()
        for name in self.to_dict():
            if name.endswith("_schedule"):
                self.schedule(name, "0")
        if self.total_env_steps and self.num_iterations:
            raise FatalError("Give --total_env_steps or --num_iterations, not both.")
        if self.eval_video and not self.eval_interval:
            raise FatalError("--eval_video needs evaluations, which --eval_interval=0 turns off.")
        if self.tpu and self.strategy != "tpu":
            raise FatalError(f"--tpu needs --strategy=tpu, not {self.strategy}.")
        if self.strategy == "default" and (self.num_replicas or 1) > 1:
            raise FatalError(f"--num_replicas={self.num_replicas} needs --strategy=mirrored.")
        if self.num_learners > 1:
            self._check_learners()
        self.check_replicas(self.num_replicas or 1)

    def _check_learners(self) -> None:
        flag = f"--num_learners={self.num_learners}"
        if self.strategy == "tpu":
            raise FatalError(f"--strategy=tpu does not apply to {flag}: one process owns a TPU.")
        if self.num_replicas not in (None, self.num_learners):
            raise FatalError(
                f"--num_replicas={self.num_replicas} does not fit {flag}: each is one replica."
            )
        if self.num_shards % self.num_learners:
            raise FatalError(
                f"{flag} does not divide the {self.num_shards} shards "
                "(--num_envs / --envs_per_shard)."
            )
        self.check_replicas(self.num_learners, "num_learners")

    def _check_batch(self) -> None:
        batch = f"the batch of {self.batch_size} steps (--num_envs x --collect_sequence_length)"
        if self.num_envs % self.shard_size:
            raise FatalError(
                f"--envs_per_shard={self.shard_size} does not divide --num_envs={self.num_envs}."
            )
        if self.replays:
            self._check_replay()
            batch = f"the {self.update_size} steps sampled for each round (--samples_per_insert)"
        if self.update_size % self.minibatch_size:
            raise FatalError(f"--minibatch_size={self.minibatch_size} does not divide {batch}.")
        if self.update_size // self.minibatch_size % self.update_period:
            raise FatalError(
                f"--actor_update_period={self.update_period} does not divide the "
                f"{self.update_size // self.minibatch_size} minibatches in {batch}."
            )
        if self.collect_sequence_length % self.train_length:
            raise FatalError(
                f"--train_sequence_length={self.train_length} does not divide "
                f"--collect_sequence_length={self.collect_sequence_length}."
            )
        if self.update_size * self.num_epochs > MAX_SAMPLES_PER_UPDATE:
            raise FatalError(
                f"{self.num_epochs} epochs of {batch} are past the limit of "
                f"{MAX_SAMPLES_PER_UPDATE} samples per iteration."
            )
        if self.replay_capacity < self.num_envs:
            raise FatalError(
                f"--replay_capacity={self.replay_capacity} is below one round, which is "
                f"--num_envs={self.num_envs} sequences."
            )

    def _check_replay(self) -> None:
        ratio, length = (
            self.learning_as(ReplayConfig).samples_per_insert,
            self.collect_sequence_length,
        )
        if not (ratio * self.num_envs >= 1 and float(ratio * self.num_envs).is_integer()):
            raise FatalError(
                f"--samples_per_insert={ratio} times --num_envs={self.num_envs} must be a whole "
                f"number: it is how many sequences of {length} steps are sampled for each round."
            )
        if self.replay_capacity < self.batch_size:
            raise FatalError(
                f"--replay_capacity={self.replay_capacity} is below one round, which is "
                f"{self.batch_size} steps."
            )

    def learning_as(self, kind: type[_Learning]) -> _Learning:
        """The algorithm's settings, for code that needs them to be of some kind."""
        if not isinstance(self.learning, kind):
            names = [n for n, entry in catalog.ALGORITHMS.items() if issubclass(entry.config, kind)]
            raise FatalError(f"--algorithm={self.algorithm} needs --based_on={' or '.join(names)}.")
        return self.learning

    def check_replicas(self, num_replicas: int, flag: str = "num_replicas") -> None:
        if self.minibatch_size % num_replicas:
            raise FatalError(
                f"--minibatch_size={self.minibatch_size} cannot be split evenly over "
                f"{num_replicas} replicas (--{flag})."
            )
        if self.minibatch_size // num_replicas % self.train_length:
            raise FatalError(
                f"--minibatch_size={self.minibatch_size} does not give each replica whole "
                f"sequences of --train_sequence_length={self.train_length}."
            )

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
        """Whether the algorithm learns from a table of past sequences."""
        return isinstance(self.learning, ReplayConfig)

    @property
    def table_capacity(self) -> int:
        """Of that table, in sequences."""
        return self.replay_capacity // self.collect_sequence_length

    @property
    def update_size(self) -> int:
        """Steps in the batch of one update."""
        return round(self.batch_size * getattr(self.learning, "samples_per_insert", 1))

    @property
    def minibatch_size(self) -> int:
        return self.learning.minibatch_size or self.update_size

    @property
    def num_epochs(self) -> int:
        counts = ("num_epochs", "policy_updates", "value_updates")
        return max(getattr(self.learning, name, 1) for name in counts)

    @property
    def num_learners(self) -> int:
        return getattr(self.learning, "num_learners", 1)

    @property
    def update_period(self) -> int:
        return getattr(self.learning, "actor_update_period", 1)

    @property
    def train_length(self) -> int:
        """Steps in each sample of a minibatch."""
        if not self.model.has_memory:
            return 1
        length = self.collect_sequence_length
        divisors = (n for n in range(USUAL_TRAIN_LENGTH, length) if length % n == 0)
        return getattr(self.learning, "train_sequence_length", None) or next(divisors, length)

    def schedule(self, name: str, otherwise: object) -> Schedule:
        """The schedule that the setting `name` holds, or if it is unset, another."""
        text = getattr(self.learning, name) or str(otherwise)
        return Schedule.parse(text, self.final_env_steps, name)

    def rate_schedule(self, name: str = "learning_rate", *, decays: bool = True) -> Schedule:
        """Without a schedule, a rate decays to 0 at the end of the budget, except with replay."""
        rate = getattr(self.learning, name)
        plain = f"linear({rate}, 0)" if decays and not self.replays else rate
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
        without = catalog.entry_for(self.algorithm, self.based_on).without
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
    def from_dict(cls, values: dict[str, Any]) -> "Config":
        """The inverse of `to_dict`, also after a trip through JSON."""
        if unknown := values.keys() - SETTINGS.keys():
            raise FatalError(f"Unknown settings: {', '.join(sorted(unknown))}.")
        values = {name: SETTINGS[name].from_json(value) for name, value in values.items()}
        if values.get("tpu"):
            values.setdefault("strategy", "tpu")
        algorithm = values.get("algorithm", "ppo")
        entry = catalog.entry_for(algorithm, values.get("based_on"))
        for name in values.keys() - _names_for(entry):
            owners = [n for n, other in catalog.ALGORITHMS.items() if name in _names_for(other)]
            raise FatalError(
                f"--{name} does not apply to --algorithm={algorithm}. "
                f"It is for {', '.join(owners)}."
            )
        values = entry.defaults | values
        kinds: dict[str, Any] = {"env": EnvConfig, "model": ModelConfig, "learning": entry.config}
        sections = {name: kind(**settings.pick(kind, values)) for name, kind in kinds.items()}
        return cls(**settings.pick(cls, values), **sections)

    def resumed_with(self, given: dict[str, Any]) -> "Config":
        """This saved config with the settings given again."""
        saved = self.to_dict()
        # Settings that only make sense together are replaced together.
        replaced = set()
        if given.keys() & {"total_env_steps", "num_iterations"}:
            replaced |= {"total_env_steps", "num_iterations"}
        if given.get("strategy", "tpu" if given.get("tpu") else self.strategy) != self.strategy:
            replaced |= {"strategy", "num_replicas", "tpu"}
        kept = {name: value for name, value in saved.items() if name not in replaced}
        return self.from_dict(kept | given)


class SettingIsFixed(FatalError):
    """A setting that cannot change mid-run was given another value."""


def require_unchanged(trained_with: dict[str, str], wanted: dict[str, str]) -> None:
    """Compares the fixed settings that a run has with any of them that are asked for now."""
    for name, value in wanted.items():
        if trained_with.get(name, value) != value:
            raise SettingIsFixed(
                f"--{name} cannot change mid-run: this run has {trained_with[name]}, not {value}. "
                "Use another --root_dir for a new run."
            )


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
            dataclasses.replace(each, default=entry.defaults.get(each.name, each.default))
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
