"""From raw observations to what networks take. Nothing here is trained."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from distrl.core.errors import FatalError
from distrl.core.model_config import ModelConfig
from distrl.core.policy import State
from distrl.core.spaces import ActionSpace, Box, Discrete, Leaf, Spaces
from distrl.ops.moments import Moments

_LIMIT = 10.0  # In standard deviations.
_MIN_VARIANCE = 1e-8
_SMALLEST_IMAGE = 5  # Pixels a side.


class Features(NamedTuple):
    # One for each of `Spaces.inputs`: a vector [N, width], or an image [N, height, width, channels]
    # still in its own type. Stacked frames lie along the last axis, oldest first.
    parts: tuple[tf.Tensor, ...]
    legal: tuple[tf.Tensor, ...]  # The action mask [N, options], or nothing.


class Encoder:
    """Normalizes numbers, makes choices one-hot, and stacks frames.

    Until it is given statistics, it changes numbers only by clipping them.
    """

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        self.spaces, self._inputs, self._frames = spaces, spaces.inputs, config.frame_stack or 1
        observed = enumerate(spaces.observation.leaves)
        self.images = tuple(
            i for i, leaf in observed if i != spaces.mask and _is_image(leaf, config)
        )
        if config.network == "cnn" and not self.images:
            raise FatalError(
                f"--network=cnn needs a Box of two or three axes, and there are only "
                f"{spaces.observation}."
            )
        self.normalized = tuple(
            index
            for index, leaf in enumerate(self._inputs)
            if isinstance(leaf, Box) and index not in (*self.images, spaces.mask)
        )
        self._widths = [self._inputs[index].size for index in self.normalized]
        self._mean = tf.Variable(np.zeros(sum(self._widths), np.float32), name="normalizer/mean")
        self._scale = tf.Variable(np.ones(sum(self._widths), np.float32), name="normalizer/scale")
        self.variables = [self._mean, self._scale] if self.normalized else []
        self._heeded = self._first_numbers(config.observation_cutoff)

        frames = [self._frame_spec(index) for index in range(len(self._inputs))]
        self.specs = tuple(_repeated(spec, self._frames) for spec in frames)  # Of `Features.parts`.
        earlier = self._frames - 1
        kept = [*frames, tf.TensorSpec([1])]  # The last says whether a frame is of this episode.
        self.state_spec = tuple(_repeated(spec, earlier) for spec in kept) if earlier else ()

    def __call__(self, observation: tuple[tf.Tensor, ...], state: State) -> tuple[Features, State]:
        """Takes `Spaces.inputs`, each [N, ...], and the frames before them."""
        parts = [self._frame(observation, index) for index in range(len(self._inputs))]
        seen = None
        if state:  # It holds raw numbers, which stay right when the statistics change.
            newest = [*parts, tf.ones_like(state[-1][:, :1])]
            stacked = [tf.concat(pair, axis=-1) for pair in zip(state, newest, strict=True)]
            state = tuple(s[..., new.shape[-1] :] for s, new in zip(stacked, newest, strict=True))
            *parts, seen = stacked
        if self.normalized:
            numbers = self._normalize([parts[index] for index in self.normalized], seen)
            for index, part in zip(self.normalized, numbers, strict=True):
                parts[index] = part
        mask = self.spaces.mask
        legal = () if mask is None else (self._flat(observation, mask) != 0,)
        return Features(tuple(parts), legal), state

    def as_floats(self, features: Features) -> list[tf.Tensor]:
        """The parts, with whole-numbered images brought between 0 and 1."""
        parts = list(features.parts)
        for index in self.images:
            leaf = self._inputs[index]
            brightest = 1 if leaf.high.dtype.kind == "f" else max(leaf.high.max(), 1)
            parts[index] = tf.cast(parts[index], tf.float32) * np.float32(1 / brightest)
        return parts

    def assign(self, moments: Moments) -> None:
        """Takes the statistics of the `normalized` inputs, flattened and joined."""
        if self.normalized:
            scale = 1 / np.sqrt(moments.variance + _MIN_VARIANCE)
            for variable, value in [(self._mean, moments.mean), (self._scale, scale)]:
                variable.assign(value.astype(np.float32), read_value=False)

    def _first_numbers(self, cutoff: int | None) -> np.ndarray | None:
        """1 for each normalized number that the network is to see, and 0 for the others."""
        if cutoff is None:
            return None
        observation = self.spaces.observation
        if len(observation.leaves) > 1 or 0 not in self.normalized or cutoff > self._widths[0]:
            raise FatalError(
                f"--observation_cutoff={cutoff} needs one Box of at least that many numbers, "
                f"not {observation}."
            )
        heeded = np.ones(sum(self._widths), np.float32)
        heeded[cutoff : self._widths[0]] = 0
        return heeded

    def _frame(self, observation: tuple[tf.Tensor, ...], index: int) -> tf.Tensor:
        leaf = self._inputs[index]
        if index in self.images:
            image = observation[index] if len(leaf.shape) == 3 else observation[index][..., None]
            return tf.transpose(image, [0, 2, 3, 1]) if _is_planar(leaf) else image
        if isinstance(leaf, Discrete) and index != self.spaces.mask:
            return _one_hot(observation[index], leaf)
        return self._flat(observation, index)

    def _normalize(self, parts: list[tf.Tensor], seen: tf.Tensor | None) -> list[tf.Tensor]:
        """With stacked frames, `seen` [N, frames] is 0 for those from before the episode."""
        if seen is not None:
            parts = [tf.reshape(p, [-1, self._frames, p.shape[1] // self._frames]) for p in parts]
        numbers = (tf.concat(parts, axis=-1) - self._mean) * self._scale
        numbers = tf.clip_by_value(numbers, -_LIMIT, _LIMIT)
        numbers = numbers if self._heeded is None else numbers * self._heeded
        numbers = numbers if seen is None else numbers * seen[..., None]
        parts = tf.split(numbers, self._widths, axis=-1) if len(parts) > 1 else [numbers]
        if seen is None:
            return parts
        return [tf.reshape(part, [-1, self._frames * part.shape[2]]) for part in parts]

    def _flat(self, observation: tuple[tf.Tensor, ...], index: int) -> tf.Tensor:
        return tf.reshape(tf.cast(observation[index], tf.float32), [-1, self._inputs[index].size])

    def _frame_spec(self, index: int) -> tf.TensorSpec:
        leaf = self._inputs[index]
        if index in self.images:
            shape = (*leaf.shape[1:], leaf.shape[0]) if _is_planar(leaf) else (*leaf.shape, 1)[:3]
            return tf.TensorSpec(shape, leaf.dtype)
        if isinstance(leaf, Discrete) and index != self.spaces.mask:
            return tf.TensorSpec([leaf.options.sum()])
        return tf.TensorSpec([leaf.size])


def action_features(space: ActionSpace, action: tf.Tensor) -> tf.Tensor:
    """Flat actions [N, A] as a network's input: numbers near -1 to 1, and choices one-hot."""
    centre, half_range = space.bounds.scale
    numbers, choices = tf.split(action, [space.bounds.size, -1], axis=1)
    leaf = Discrete(np.zeros_like(space.options), space.options - 1)
    flags = [_one_hot(tf.cast(choices, tf.int32), leaf)] if leaf.size else []
    return tf.concat([(numbers - centre) / half_range, *flags], axis=1)


def _is_image(leaf: Leaf, config: ModelConfig) -> bool:
    if config.network == "mlp" or not isinstance(leaf, Box) or len(leaf.shape) not in (2, 3):
        return False
    sides = leaf.shape[1:] if _is_planar(leaf) else leaf.shape[:2]
    return config.network == "cnn" or (leaf.dtype == np.uint8 and min(sides) >= _SMALLEST_IMAGE)


def _is_planar(leaf: Leaf) -> bool:
    """Whether the channels come first."""
    return len(leaf.shape) == 3 and leaf.shape[0] < _SMALLEST_IMAGE <= leaf.shape[2]


def _one_hot(values: tf.Tensor, leaf: Discrete) -> tf.Tensor:
    """Each choice's flags, joined. A value out of range sets none."""
    values = tf.reshape(values, [-1, leaf.size])
    owners = np.repeat(np.arange(leaf.size), leaf.options)
    options = np.arange(len(owners)) - (np.cumsum(leaf.options) - leaf.options)[owners]
    stands_for = (options + leaf.low.ravel()[owners]).astype(np.int32)
    return tf.cast(tf.gather(values, owners.astype(np.int32), axis=1) == stands_for, tf.float32)


def _repeated(frame: tf.TensorSpec, count: int) -> tf.TensorSpec:
    return tf.TensorSpec([*frame.shape[:-1], frame.shape[-1] * count], frame.dtype)
