"""The part of a network that several heads can share: torso, dense layers, then memory."""

import itertools

import tensorflow as tf

from distrl.config.model_config import ModelConfig
from distrl.core.policy import State
from distrl.networks.encoder import Encoder, Features
from distrl.networks.layers import MLP, Initializer
from distrl.networks.memory import MEMORIES
from distrl.networks.torsos import DefaultTorso, KerasTorso

_USUAL_HEAD = (64, 64)


class Trunk:
    """Maps features to one hidden vector per observation.

    With the default settings and no images, it has no weights and only concatenates its inputs.
    """

    def __init__(self, name: str, encoder: Encoder, config: ModelConfig, init: Initializer) -> None:
        self._encoder, self._config, self._init = encoder, config, init
        self._torso = (
            KerasTorso(f"{name}/torso", encoder, init, config.torso)
            if config.torso
            else DefaultTorso(name, encoder, init)
        )
        sizes = [self._torso.width, *config.shared_fc_layers]
        self._dense = MLP(f"{name}/dense", sizes, config.activation, init)
        self.width, self._memories = self._dense.width, []
        for number in range(config.memory_layers if config.has_memory else 0):
            memory = MEMORIES[config.network](f"{name}/memory_{number}", self.width, config, init)
            self._memories.append(memory)
            self.width = memory.width
        parts = (self._torso, self._dense, *self._memories)
        self.variables = [variable for part in parts for variable in part.variables]
        self.state_spec = tuple(spec for memory in self._memories for spec in memory.state_spec)

    def __call__(
        self, features: Features, state: State = (), ended: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, State]:
        """Returns the hidden vectors [N, width] and the next memory state.

        `distrl.networks.memory` describes `state` and `ended`, and the order of the N steps.
        """
        hidden = self._dense(self._torso(self._encoder.as_floats(features)))
        before = iter(state)
        after: State = ()
        for memory in self._memories:
            own = tuple(itertools.islice(before, len(memory.state_spec)))
            hidden, own = memory(hidden, own, ended)
            after += own
        return hidden, after

    def head(
        self,
        name: str,
        layers: tuple[int, ...] | None,
        outputs: int,
        gain: float,
        extra_inputs: int = 0,
    ) -> MLP:
        """Builds an MLP that takes the trunk's output and `extra_inputs` more numbers.

        `layers` gives the hidden widths, and None means (64, 64). With images, None means no hidden
        layers, since a CNN needs none unless its features must be combined with `extra_inputs`.
        """
        if layers is None:
            layers = () if self._encoder.images and not extra_inputs else _USUAL_HEAD
        sizes = [self.width + extra_inputs, *layers, outputs]
        return MLP(name, sizes, self._config.activation, self._init, gain)
