"""Declares where an algorithm's data comes from, and how it is made into batches."""

from typing import Literal, NamedTuple

type ClockUnit = Literal["env_steps", "train_steps"]

ACTORS = "actors"


class DataSpec(NamedTuple):
    """The learner takes each round from a source, and passes it through a buffer."""

    # "actors", or a subclass of `core.source.Source` as a class or as "module:Class".
    source: str | type = ACTORS
    # "on_policy", "episodes", "replay", or a subclass of `core.buffer.Buffer` or its path.
    buffer: str | type = "on_policy"
    # Transitions sampled for each one added to the buffer. With None, a batch is one round's size.
    samples_per_step: float | None = None
    warmup_steps: int = 0  # The transitions that a replay buffer must hold before it is sampled.
    priority_exponent: float = 0.0  # Alpha of prioritized replay. With 0, sampling is uniform.
    importance_exponent: float = 0.0  # Beta of prioritized replay, for the importance weights.

    @property
    def from_actors(self) -> bool:
        """Whether actors collect the data."""
        return self.source == ACTORS

    @property
    def clock(self) -> ClockUnit:
        """The unit of schedules, checkpoints and plots: env steps with actors, or train steps."""
        return "env_steps" if self.from_actors else "train_steps"
