"""The settings that shape the networks."""

import dataclasses
from collections.abc import Iterator

from distrl.config import settings
from distrl.config.settings import setting
from distrl.errors import FatalError

INITIALIZERS = ("orthogonal", "small_orthogonal", "kaiming_uniform", "lecun_normal")
_WIDTH = {"at_least": 1, "at_most": 16_384, "fixed": True}
_RARE = {"fixed": True, "rare": True}


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    network: str | None = setting(
        None,
        "mlp, cnn, lstm or transformer. Unset: cnn for images.",
        choices=("mlp", "cnn", "lstm", "transformer"),
        fixed=True,
    )
    actor_fc_layers: tuple[int, ...] | None = setting(
        None, "Policy's own layers. Unset: 64,64, or none with images.", **_WIDTH
    )
    value_fc_layers: tuple[int, ...] | None = setting(None, "Value's, likewise.", **_WIDTH)
    shared_fc_layers: tuple[int, ...] = setting((), "Layers that both share.", rare=True, **_WIDTH)
    activation: str = setting(
        "tanh",
        "Of those layers: tanh, relu, elu or silu.",
        **_RARE,
        choices=("tanh", "relu", "elu", "silu"),
    )
    torso: str | None = setting(None, "module:function that makes a Keras torso.", fixed=True)
    share_torso: bool = setting(True, "One CNN or torso for policy and value.", **_RARE)
    frame_stack: int | None = setting(
        None, "Observations seen at once. Unset: 4 for Atari.", at_least=1, at_most=64, fixed=True
    )
    observation_cutoff: int | None = setting(
        None, "Of a Box's numbers, see only the first so many.", at_least=1, **_RARE
    )
    use_previous_action: bool = setting(False, "Also see the last action.", **_RARE)
    use_previous_reward: bool = setting(False, "Also see the last reward.", **_RARE)
    memory_size: int = setting(64, "Width of the LSTM or Transformer.", rare=True, **_WIDTH)
    memory_layers: int = setting(1, "Its layers.", at_least=1, at_most=64, **_RARE)
    memory_length: int = setting(
        32, "Earlier steps that attention reaches.", at_least=1, at_most=4096, **_RARE
    )
    attention_heads: int = setting(4, "Heads of attention.", at_least=1, **_RARE)
    initializer: str = setting("orthogonal", f"{', '.join(INITIALIZERS)} or FILE.npy.", **_RARE)
    warmstart_path: str | None = setting(
        None, "A run or checkpoint whose weights to start from.", fixed=True
    )

    def __post_init__(self) -> None:
        settings.check(self)
        if self.initializer not in INITIALIZERS and not self.initializer_file:
            raise FatalError(
                f"--initializer must be {', '.join(INITIALIZERS)} or a .npy file, "
                f"not {self.initializer}."
            )
        if self.network == "transformer" and self.memory_size % self.attention_heads:
            raise FatalError(
                f"--attention_heads={self.attention_heads} does not divide "
                f"--memory_size={self.memory_size}."
            )
        if not self.share_torso and (self.has_memory or self.shared_fc_layers):
            raise FatalError(
                "--noshare_torso leaves nothing for --shared_fc_layers, an LSTM or a Transformer "
                "to build on: those are always shared."
            )
        if self.torso and self.network == "cnn":
            raise FatalError("--torso takes the place of --network=cnn. Give one of them.")

    def idle_settings(self) -> Iterator[tuple[str, str]]:
        """Yields each setting that this network does not use, with the flag that it would need."""
        if not self.has_memory:
            for name in ("memory_size", "memory_layers", "train_sequence_length"):
                yield name, "--network=lstm or transformer"
        if self.network != "transformer":
            for name in ("memory_length", "attention_heads"):
                yield name, "--network=transformer"

    @property
    def has_memory(self) -> bool:
        return self.network in ("lstm", "transformer")

    @property
    def initializer_file(self) -> str | None:
        return self.initializer if self.initializer.lower().endswith(".npy") else None
