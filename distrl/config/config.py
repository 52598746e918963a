"""Defines `Config`, the settings of a run.

The learner saves them as `config.json`, and announces them to the other roles.
"""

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
# An update holds the permutations of all its epochs in memory, at 4 bytes per sample.
MAX_SAMPLES_PER_UPDATE = 2**28
_USUAL_SHARD_SIZE = 16


class WrongSettings(FatalError):
    """An algorithm's class needs another `LearningConfig` subclass than its spec declares."""

    def __init__(self, algorithm: str, needed: type[LearningConfig]) -> None:
        super().__init__(f"The settings of --algorithm={algorithm} must extend {needed.__name__}.")
        self.needed = needed


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """All the settings of a run, and the sizes that follow from them.

    Creating one raises `FatalError` if a setting is out of range or conflicts with another.
    """

    algorithm: str = setting(
        "ppo",
        "The algorithm to train: a built-in name, or your own class or AlgorithmSpec as "
        "module:Class or module:SPEC.",
        fixed=True,
    )
    based_on: str | None = setting(
        None,
        "With --algorithm=module:Class, the built-in algorithm whose flags and defaults your "
        "class takes. Unset: ppo.",
        fixed=True,
        rare=True,
    )
    algorithm_kwargs: dict[str, Any] | None = setting(
        None, "Keyword arguments for the algorithm's class, as a JSON object.", rare=True
    )
    preset: str | None = setting(
        None,
        "PPO settings tuned for a MuJoCo task (such as hopper), schulman17 (the PPO paper's "
        "recipe), or none for PPO's defaults. Unset: the task's preset, if it has one.",
        fixed=True,
    )
    total_env_steps: int | None = setting(
        None,
        "Training budget in env steps, summed over all environments and rounded up to a whole "
        f"iteration. Unset: {DEFAULT_ENV_STEPS:,}.",
        at_least=1,
    )
    num_iterations: int | None = setting(
        None,
        "Training budget in iterations, in place of --total_env_steps. An iteration collects one "
        "sequence from every environment, and then trains.",
        at_least=1,
        rare=True,
    )
    stop_at_return: float | None = setting(
        None,
        "Finish early once train_return, the mean return of recent training episodes, reaches "
        "this value.",
    )
    seed: int = setting(
        1,
        "Random seed of the initial weights, exploration, resets, shuffling and replay sampling.",
        at_least=0,
        fixed=True,
    )

    num_envs: int = setting(
        32,
        "Total number of training environments, over all actors.",
        at_least=1,
        at_most=65_536,
        fixed=True,
    )
    envs_per_shard: int | None = setting(
        None,
        "Environments in each shard, a group that one actor steps together. Unset: a divisor of "
        f"--num_envs, up to {_USUAL_SHARD_SIZE}.",
        at_least=1,
        fixed=True,
    )
    collect_sequence_length: int = setting(
        64,
        "Env steps that each environment takes in one iteration, before the learner trains.",
        at_least=1,
        fixed=True,
    )
    num_actors: int | None = setting(
        None,
        "Number of actors, the processes that step the environments. distrl train starts this "
        "many (unset: about one per core), and distrl learner waits for this many.",
        at_least=1,
        at_most=MAX_ACTORS,
    )
    policy_lag: int = setting(
        0,
        "Iterations that collection may run ahead of training, using older weights. With 0, "
        "collection and training take turns.",
        at_least=0,
        at_most=16,
        fixed=True,
    )
    replay_capacity: int = setting(
        10_000,
        "Size of the replay buffer, in env steps. For an algorithm with no replay buffer, it is "
        "the size of the queue from the actors to the learner, in sequences.",
        at_least=1,
        at_most=2**31 - 1,
        rare=True,
    )
    step_timeout_secs: float = setting(
        60.0,
        "Seconds that creating, resetting or stepping an environment may take before it counts "
        "as hung.",
        above=0,
        rare=True,
    )

    strategy: str = setting(
        "default",
        "Where the learner trains: default (one GPU, or else the CPU), mirrored (several GPUs, "
        "or the CPU split into --num_replicas devices) or tpu.",
        choices=("default", "mirrored", "tpu"),
    )
    num_replicas: int | None = setting(
        None,
        "Number of devices that each minibatch is split over, with --strategy=mirrored or tpu. "
        "Unset: all GPUs or TPU cores, or else one CPU.",
        at_least=1,
        at_most=256,
        rare=True,
    )
    tpu: str | None = setting(
        None,
        "The TPU to train on: its name, or local for the TPU attached to this machine. Implies "
        "--strategy=tpu.",
        rare=True,
    )
    learner_threads: int = setting(
        1,
        "CPU threads that the learner uses for each matrix product. The number affects "
        "floating-point rounding.",
        at_least=1,
        at_most=256,
        rare=True,
    )

    policy_save_interval: int = setting(
        5_000,
        "Train steps (gradient steps) between exports of the policy as a SavedModel. 0 exports "
        "only the first and the last policy.",
        at_least=0,
        rare=True,
    )
    eval_interval: int | None = setting(
        None,
        "Train steps (gradient steps) between evaluations. 0 turns evaluation off. Unset: about "
        "ten evaluations per run.",
        at_least=0,
    )
    eval_episodes: int = setting(
        10, "Episodes that the greedy policy plays in each evaluation.", at_least=1
    )
    eval_video: bool = setting(
        False, "Record a video of one episode at each evaluation.", rare=True
    )
    summary_interval: int = setting(
        200,
        "Train steps (gradient steps) between TensorBoard summaries. 0 turns summaries off.",
        at_least=0,
        rare=True,
    )
    debug_summaries: bool = setting(
        False,
        "Write histograms of the batch (observations, actions, rewards and more) to TensorBoard.",
        rare=True,
    )
    summarize_grads_and_vars: bool = setting(
        False,
        "Write histograms of each trained variable and its gradient to TensorBoard.",
        rare=True,
    )
    checkpoint_interval_secs: float = setting(
        15.0, "Seconds between checkpoints.", at_least=0, rare=True
    )
    checkpoints_at: tuple[int, ...] = setting(
        (),
        "Env step counts, such as 1e5,1e6, at which to save a checkpoint that is never deleted. "
        "An algorithm that uses no actors counts train steps instead.",
        at_least=1,
        rare=True,
    )

    env: EnvConfig
    model: ModelConfig
    learning: LearningConfig  # An instance of `spec.settings`.
    spec: AlgorithmSpec

    def __post_init__(self) -> None:
        settings.check(self)
        _check(self)

    def learning_as[T: LearningConfig](self, kind: type[T]) -> T:
        """Returns `self.learning`. Raises `WrongSettings` unless it is an instance of `kind`."""
        if not isinstance(self.learning, kind):
            raise WrongSettings(self.algorithm, kind)
        return self.learning

    @functools.cached_property
    def data(self) -> DataSpec:
        """Where the algorithm's data comes from, and how it is made into batches."""
        return self.learning.data()

    @property
    def shard_size(self) -> int:
        """The number of environments in each shard."""
        per_learner = self.num_envs // math.gcd(self.num_envs, self.num_learners)
        divisors = (n for n in range(_USUAL_SHARD_SIZE, 0, -1) if per_learner % n == 0)
        return self.envs_per_shard or next(divisors)

    @property
    def num_shards(self) -> int:
        """The number of shards that the environments are divided into."""
        return self.num_envs // self.shard_size

    @property
    def batch_size(self) -> int:
        """The number of env steps in one round, which is what an iteration collects."""
        return self.num_envs * self.collect_sequence_length

    @property
    def replays(self) -> bool:
        """Whether the algorithm learns from a buffer of past sequences."""
        return self.data.samples_per_step is not None

    @property
    def buffer_capacity(self) -> int:
        """The capacity of the replay buffer, in sequences."""
        return self.replay_capacity // self.collect_sequence_length

    @property
    def update_size(self) -> int:
        """The number of env steps of data in the batch of one update.

        With replay, it is rounded to hold whole sequences and whole minibatches.
        """
        if not self.replays:
            return self.batch_size
        cycle = (self.learning.minibatch_size or 1) * self.learning.actor_period
        unit = math.lcm(cycle, self.collect_sequence_length)
        return max(int(self._samples_per_round) // unit, 1) * unit

    def updates_due(self, iteration: int) -> int:
        """Returns how many updates to make from replay after `iteration` finished iterations.

        A fraction of an update is carried over to later iterations.
        """
        return self._updates_in(iteration + 1) - self._updates_in(iteration)

    def _updates_in(self, rounds: int) -> int:
        """Returns the number of updates that the first `rounds` rounds earn, rounded down."""
        return int(rounds * (self._samples_per_round / self.update_size))

    @property
    def _samples_per_round(self) -> float:
        return self.batch_size * (self.data.samples_per_step or 1)

    @property
    def minibatch_size(self) -> int:
        """The number of env steps of data that one train step learns from, over all replicas."""
        return self.learning.minibatch_size or self.update_size

    @property
    def num_learners(self) -> int:
        """The number of learner processes."""
        return self.learning.learners

    @property
    def train_length(self) -> int:
        """The consecutive env steps in each training sample: 1 without an LSTM or Transformer."""
        if not self.model.has_memory:
            return 1
        length = self.collect_sequence_length
        divisors = (n for n in range(USUAL_TRAIN_LENGTH, length) if length % n == 0)
        return self.learning.subsequence_length or next(divisors, length)

    def schedule(self, name: str, otherwise: object) -> Schedule:
        """Returns the `Schedule` that the setting `name` holds.

        If the setting is unset, `otherwise` is used: a constant, or the text of a schedule.
        """
        text = getattr(self.learning, name) or str(otherwise)
        return Schedule.parse(text, self.budget, name)

    def rate_schedule(self, name: str = "learning_rate", *, decays: bool = True) -> Schedule:
        """Returns the schedule of the learning rate in the setting `name`.

        If the user gave no schedule, the rate falls linearly to 0 over the budget when both
        `decays` and the algorithm's `rate_decays` are true, and is otherwise constant.
        """
        rate = getattr(self.learning, name)
        plain = f"linear({rate}, 0)" if decays and self.learning.rate_decays else rate
        return self.schedule(f"{name}_schedule", plain)

    @property
    def final_iteration(self) -> int:
        """The number of iterations that uses up the budget."""
        env_steps = self.total_env_steps or DEFAULT_ENV_STEPS
        return self.num_iterations or -(-env_steps // self.batch_size)

    @property
    def final_env_steps(self) -> int:
        """The budget in env steps, rounded up to a whole iteration."""
        return self.final_iteration * self.batch_size

    @property
    def budget(self) -> int:
        """The length of the run in the unit of its clock, `data.clock`: env or train steps."""
        if self.data.clock == "env_steps":
            return self.final_env_steps
        warmup = min(self.data.warmup_steps, self.buffer_capacity * self.collect_sequence_length)
        idle_rounds = max(-(-warmup // self.batch_size) - 1, 0)
        updates = self._updates_in(self.final_iteration) - self._updates_in(idle_rounds)
        return max(updates * self.learning.epochs * self.update_size // self.minibatch_size, 1)

    def policy_version_for(self, round_number: int) -> int:
        """Returns the version of the policy that collects a round. Rounds count from 0.

        Version v is the policy after v iterations.
        """
        return max(0, round_number - self.policy_lag)

    def to_dict(self) -> dict[str, Any]:
        """Returns every setting by its flag's name, with derived defaults filled in."""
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
        """Returns the settings that cannot change once a run has trained, as flag text."""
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
    if config.data.clock != "env_steps" and not config.num_iterations:
        raise FatalError(
            f"--algorithm={config.algorithm} takes no env steps, so give its budget as "
            "--num_iterations, the number of rounds."
        )
    buffer = config.data.buffer
    if buffer in ("on_policy", "episodes", "replay") and config.replays != (buffer == "replay"):
        raise FatalError(
            f"--algorithm={config.algorithm} has the buffer {buffer!r}. Of the built-in buffers, "
            "'replay' needs samples_per_step in its DataSpec, and the others take none."
        )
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
    """Raises `FatalError` unless a minibatch splits into equal shares of whole samples.

    There is one share for each replica. The message names `flag` as the source of `num_replicas`.
    """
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
