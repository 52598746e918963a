"""Declares an algorithm: its name, its class, its flags and their defaults."""

import dataclasses
from typing import Any

from distrl.config.learning_config import LearningConfig


@dataclasses.dataclass(frozen=True)
class AlgorithmSpec:
    """All that is needed to parse and check an algorithm's flags, without importing TensorFlow."""

    name: str
    algorithm: str | type  # A subclass of `core.algorithm.Algorithm`, or its "module:Class".
    settings: type[LearningConfig]  # Its fields are the algorithm's own flags.
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)  # For any flag, by name.
    without: tuple[str, ...] = ()  # Flags that it would inherit, but that do not apply to it.

    def derive(
        self,
        name: str,
        algorithm: str | type | None = None,
        settings: type[LearningConfig] | None = None,
        without: tuple[str, ...] = (),
        **defaults: Any,
    ) -> "AlgorithmSpec":
        """Returns the spec of a variant called `name`.

        `algorithm` and `settings` replace this spec's, if given. `without` and `defaults` are added
        to this spec's.
        """
        return AlgorithmSpec(
            name,
            algorithm or self.algorithm,
            settings or self.settings,
            self.defaults | defaults,
            self.without + without,
        )
