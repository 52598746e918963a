"""The settings that every algorithm has, and the hooks by which it declares the rest."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from distrl.config import settings
from distrl.config.data_spec import DataSpec
from distrl.config.settings import setting
from distrl.errors import FatalError

if TYPE_CHECKING:
    from distrl.config.config import Config

USUAL_TRAIN_LENGTH = 32
FRACTION = {"at_least": 0, "at_most": 1}
_OPTIMIZERS = ("adam", "adamw", "soap", "rmsprop", "sgd", "momentum")
OPTIMIZER = {"choices": _OPTIMIZERS, "fixed": True, "rare": True}


@dataclasses.dataclass(frozen=True)
class LearningConfig:
    """The base of an algorithm's settings. Each field of a subclass becomes a flag."""

    learning_rate: float = setting(
        1e-3, "Initial learning rate, which decays linearly to 0 over the run.", above=0
    )
    learning_rate_schedule: str | None = setting(
        None,
        "Replaces --learning_rate with a schedule over env steps, such as '3e-4 * warmup(1e4)'. "
        "Syntax: docs/networks.md#schedules.",
        replaces="learning_rate",
    )
    optimizer: str = setting("adam", f"The optimizer: {', '.join(_OPTIMIZERS)}.", **OPTIMIZER)
    minibatch_size: int | None = setting(
        256,
        "Env steps of data in each train step (one gradient step). --minibatch_size=none uses "
        "the whole batch in each train step.",
        at_least=1,
    )
    discount_factor: float = setting(0.99, "Discount (gamma) of future rewards.", **FRACTION)
    gradient_clipping: float | None = setting(
        0.5, "Largest global norm of the gradients. 0 turns clipping off.", at_least=0, rare=True
    )
    normalize_rewards: bool = setting(
        True,
        "Divide rewards by the root mean square of the nonzero rewards, so that their units do "
        "not matter.",
        fixed=True,
        rare=True,
        inherited=True,
    )

    def __post_init__(self) -> None:
        settings.check(self)

    def data(self) -> DataSpec:
        """Declares the algorithm's data. By default it trains once on each round from actors."""
        return DataSpec()

    def check(self, config: "Config", given: dict[str, Any]) -> None:
        """Raises `FatalError` if the user's flags, `given`, conflict or would do nothing."""
        for name, need in (*self.idle_settings(config), *config.model.idle_settings()):
            if given.get(name) is not None:
                raise FatalError(f"--{name} does nothing without {need}.")

    def idle_settings(self, config: "Config") -> Iterator[tuple[str, str]]:
        """Yields each setting that has no effect in `config`, with the flag that it would need."""
        if not config.data.from_actors:
            for name in ("stop_at_return", "num_actors"):
                yield name, "an algorithm whose data comes from actors"
        for plain, schedule in settings.schedules_of(self).items():
            if getattr(self, schedule):
                yield plain, f"--{schedule}=none"

    @classmethod
    def dependent_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Returns the defaults that follow from other settings, which are in `values`."""
        return {}

    @property
    def epochs(self) -> int:
        """The number of passes that an update makes over its batch."""
        return 1

    @property
    def actor_period(self) -> int:
        """The number of train steps for each step of the policy's optimizer."""
        return 1

    @property
    def learners(self) -> int:
        """The number of learner processes."""
        return 1

    @property
    def subsequence_length(self) -> int | None:
        """The env steps that a recurrent network is trained through, or None for the default."""
        return None

    @property
    def scales_rewards(self) -> bool:
        """Whether the algorithm divides rewards by the root mean square of the nonzero ones."""
        return self.normalize_rewards

    @property
    def rate_decays(self) -> bool:
        """Whether a learning rate with no schedule falls to 0 over the budget."""
        return True


def require_n_step_fits(config: "Config", given: dict[str, Any]) -> None:
    """Refuses an --n_step that no collected sequence is long enough for."""
    if given.get("n_step", 1) > config.collect_sequence_length:
        raise FatalError(
            f"--n_step={given['n_step']} is longer than a sequence: "
            f"--collect_sequence_length={config.collect_sequence_length}."
        )
