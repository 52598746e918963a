"""What a run does. Saved as `config.json`, and published by the learner to the other roles."""

import dataclasses
import functools
import math
from typing import Any

from distrl.config import settings
from distrl.config.algorithm_spec import AlgorithmSpec
from distrl.config.data_spec import DataSpec
from distrl.config.env_config import EnvConfig
from distrl.config.learning_config import USUAL_TRAIN_LENGTH, LearningConfig
from distrl.config.model_config import ModelConfig
from distrl.config.schedules import Schedule
from distrl.config.settings import setting
from distrl.errors import FatalError

DEFAULT_ENV_STEPS = 1_000_000
MAX_ACTORS = 250
MAX_SAMPLES_PER_UPDATE = 2**28  # The epochs' permutations, 4 bytes a sample, are held at once.
_USUAL_SHARD_SIZE = 16


class WrongSettings(FatalError):
    """An algorithm's class needs settings of another kind than its spec declares."""

    def __init__(self, algorithm: str, needed: type[LearningConfig]) -> None:
        super().__init__(f"The settings of --algorithm={algorithm} must extend {needed.__name__}.")
        self.needed = needed


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Run"""

    algorithm: str = setting(
        "ppo", "The algorithm, by name, or your own as module:Class or module:SPEC.", fixed=True
    )
    based_on: str | None = setting(
        None, "The algorithm whose flags your own takes. Unset: ppo.", fixed=True, rare=True
    )
    algorithm_kwargs: dict[str, Any] | None = setting(None, "Its arguments, as JSON.", rare=True)
    preset: str | None = setting(
        None,
        "A task's, schulman17 or none. Not given: a MuJoCo task's own.",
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

    env: EnvConfig
    model: ModelConfig
    learning: LearningConfig  # Of the kind that `spec` declares.
    spec: AlgorithmSpec

    def __post_init__(self) -> None:
        settings.check(self)
        _check(self)

    def learning_as[T: LearningConfig](self, kind: type[T]) -> T:
        """The algorithm's settings, for code that needs them to be of some kind."""
        if not isinstance(self.learning, kind):
            raise WrongSettings(self.algorithm, kind)
        return self.learning

    @functools.cached_property
    def data(self) -> DataSpec:
        """Where the algorithm's data comes from, and how it is made into batches."""
        return self.learning.data()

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
        return self.data.samples_per_step is not None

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
        return max(int(self._samples_per_round) // unit, 1) * unit

    def updates_due(self, iteration: int) -> int:
        """From replay, in the round after `iteration` finished ones. Fractions are carried over."""
        rate = self._samples_per_round / self.update_size
        return int((iteration + 1) * rate) - int(iteration * rate)

    @property
    def _samples_per_round(self) -> float:
        return self.batch_size * (self.data.samples_per_step or 1)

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
        return self.learning.subsequence_length or next(divisors, length)

    def schedule(self, name: str, otherwise: object) -> Schedule:
        """The schedule that the setting `name` holds, or if it is unset, another."""
        text = getattr(self.learning, name) or str(otherwise)
        return Schedule.parse(text, self.budget, name)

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

    @property
    def budget(self) -> int:
        """The reading of the run's clock at its end, in the unit `data.clock`."""
        if self.data.clock == "env_steps":
            return self.final_env_steps
        updates = int(self.final_iteration * self._samples_per_round / self.update_size)
        return max(updates * self.learning.epochs * self.update_size // self.minibatch_size, 1)

    def policy_version_for(self, round_number: int) -> int:
        """The policy that collects a round. Version v is the policy after v iterations."""
        return max(0, round_number - self.policy_lag)

    def to_dict(self) -> dict[str, Any]:
        """Every setting under its flag's name, with the defaults that depend on others resolved."""
        without = self.spec.without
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
        sections = (self, self.env, self.model, self.learning)
        fixed = {x.name for section in sections for x in settings.settings_of(section) if x.fixed}
        return {name: settings.show(v) for name, v in self.to_dict().items() if name in fixed}


def _check(config: Config) -> None:
    _check_batch(config)
    for name in config.to_dict():
        if name.endswith("_schedule"):
            ceiling = config.schedule(name, "0").ceiling
            if name == "discount_schedule" and ceiling > 1:
                raise FatalError(f"--{name} must be at most 1, and may reach {ceiling:g}.")
    if config.total_env_steps and config.num_iterations:
        raise FatalError("Give --total_env_steps or --num_iterations, not both.")
    if config.eval_video and config.eval_interval == 0:
        raise FatalError("--eval_video needs evaluations, which --eval_interval=0 turns off.")
    if config.tpu and config.strategy != "tpu":
        raise FatalError(f"--tpu needs --strategy=tpu, not {config.strategy}.")
    if config.strategy == "default" and (config.num_replicas or 1) > 1:
        raise FatalError(f"--num_replicas={config.num_replicas} needs --strategy=mirrored.")
    if config.num_learners > 1:
        _check_learners(config)
    check_replicas(config, config.num_replicas or 1)


def _check_learners(config: Config) -> None:
    flag = f"--num_learners={config.num_learners}"
    if config.strategy == "tpu":
        raise FatalError(f"--strategy=tpu does not apply to {flag}: one process owns a TPU.")
    if config.num_replicas not in (None, config.num_learners):
        raise FatalError(
            f"--num_replicas={config.num_replicas} does not fit {flag}: each is one replica."
        )
    if config.num_shards % config.num_learners:
        raise FatalError(
            f"{flag} does not divide the {config.num_shards} shards "
            "(--num_envs / --envs_per_shard)."
        )
    check_replicas(config, config.num_learners, "num_learners")


def _check_batch(config: Config) -> None:
    batch = f"the batch of {config.batch_size} steps (--num_envs x --collect_sequence_length)"
    if config.num_envs % config.shard_size:
        raise FatalError(
            f"--envs_per_shard={config.shard_size} does not divide --num_envs={config.num_envs}."
        )
    if config.replays and config.replay_capacity < config.batch_size:
        raise FatalError(f"--replay_capacity={config.replay_capacity} is below {batch}.")
    if config.update_size % config.minibatch_size:
        raise FatalError(f"--minibatch_size={config.minibatch_size} does not divide {batch}.")
    if config.collect_sequence_length % config.train_length:
        raise FatalError(
            f"--train_sequence_length={config.train_length} does not divide "
            f"--collect_sequence_length={config.collect_sequence_length}."
        )
    if config.update_size * config.learning.epochs > MAX_SAMPLES_PER_UPDATE:
        raise FatalError(
            f"{config.learning.epochs} epochs of {config.update_size} steps are past the limit of "
            f"{MAX_SAMPLES_PER_UPDATE} samples per iteration."
        )
    if config.replay_capacity < config.num_envs:
        raise FatalError(
            f"--replay_capacity={config.replay_capacity} is below one round, which is "
            f"--num_envs={config.num_envs} sequences."
        )


def check_replicas(config: Config, num_replicas: int, flag: str = "num_replicas") -> None:
    if config.minibatch_size % num_replicas:
        raise FatalError(
            f"--minibatch_size={config.minibatch_size} cannot be split evenly over "
            f"{num_replicas} replicas (--{flag})."
        )
    if config.minibatch_size // num_replicas % config.train_length:
        raise FatalError(
            f"--minibatch_size={config.minibatch_size} does not give each replica whole "
            f"sequences of --train_sequence_length={config.train_length}."
        )
