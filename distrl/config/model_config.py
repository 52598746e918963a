"""Defines the settings of the networks."""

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
    """The architecture of the networks, their inputs and their initial weights."""

    network: str | None = setting(
        None,
        "Network architecture: mlp, cnn, lstm or transformer. Unset: cnn for images, otherwise "
        "mlp.",
        choices=("mlp", "cnn", "lstm", "transformer"),
        fixed=True,
    )
    actor_fc_layers: tuple[int, ...] | None = setting(
        None,
        "Widths of the hidden layers that only the policy network uses, such as 128,128. Unset: "
        "64,64. With image observations the default is a CNN and no further layers.",
        **_WIDTH,
    )
    value_fc_layers: tuple[int, ...] | None = setting(
        None,
        "Widths of the hidden layers that only the value or Q network uses. Unset: 64,64. With "
        "image observations the default is usually a CNN and no further layers.",
        **_WIDTH,
    )
    shared_fc_layers: tuple[int, ...] = setting(
        (),
        "Widths of hidden layers that the policy and value networks share, such as 128,128.",
        rare=True,
        **_WIDTH,
    )
    activation: str = setting(
        "tanh",
        "Activation function of the fully connected hidden layers: tanh, relu, elu or silu.",
        **_RARE,
        choices=("tanh", "relu", "elu", "silu"),
    )
    torso: str | None = setting(
        None,
        "Your own feature extractor for observations, as a module:function that returns a Keras "
        "layer.",
        fixed=True,
    )
    share_torso: bool = setting(
        True,
        "Share one feature extractor (the CNN or --torso) between the policy and value networks. "
        "If off, each network has a separate one.",
        **_RARE,
    )
    frame_stack: int | None = setting(
        None,
        "Number of latest observations that the policy sees at once. Unset: 4 for Atari, "
        "otherwise 1.",
        at_least=1,
        at_most=64,
        fixed=True,
    )
    observation_cutoff: int | None = setting(
        None,
        "Show the networks only this many numbers from the start of each observation. The "
        "observation space must be a single Box. Unset: all of them.",
        at_least=1,
        **_RARE,
    )
    use_previous_action: bool = setting(
        False, "Give the networks the previous action as an extra input.", **_RARE
    )
    use_previous_reward: bool = setting(
        False, "Give the networks the previous reward as an extra input.", **_RARE
    )
    memory_size: int = setting(64, "Width of each LSTM or Transformer layer.", rare=True, **_WIDTH)
    memory_layers: int = setting(
        1, "Number of LSTM or Transformer layers.", at_least=1, at_most=64, **_RARE
    )
    memory_length: int = setting(
        32,
        "Number of earlier steps that each Transformer layer attends to.",
        at_least=1,
        at_most=4096,
        **_RARE,
    )
    attention_heads: int = setting(
        4,
        "Number of attention heads in each Transformer layer. Must divide --memory_size.",
        at_least=1,
        **_RARE,
    )
    initializer: str = setting(
        "orthogonal",
        f"How weights are initialized: {', '.join(INITIALIZERS)}, or FILE.npy to copy that array "
        "into each weight matrix of the same shape.",
        **_RARE,
    )
    warmstart_path: str | None = setting(
        None, "Run folder or checkpoint whose weights a new run starts from.", fixed=True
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
        """Whether the network carries state from one step to the next."""
        return self.network in ("lstm", "transformer")

    @property
    def initializer_file(self) -> str | None:
        """The path of the .npy file that --initializer names, or None if it names a method."""
        return self.initializer if self.initializer.lower().endswith(".npy") else None
