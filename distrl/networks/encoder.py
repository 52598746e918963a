"""Turns raw observations into network inputs. Nothing here is trained by gradient descent."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from distrl.config.model_config import ModelConfig
from distrl.core.policy import State
from distrl.core.spaces import ActionSpace, Box, Discrete, Leaf, Spaces
from distrl.errors import FatalError
from distrl.ops.moments import Moments

_LIMIT = 10.0  # Normalized inputs are clipped at this many standard deviations.
# A standard deviation up to _ROUNDING * |mean| + _LEAST_SPREAD counts as rounding error.
_ROUNDING, _LEAST_SPREAD = 2.0**-23, 1e-13
_SMALLEST_IMAGE = 5  # In pixels per side.


class Features(NamedTuple):
    """N encoded observations, ready for a network."""

    # One tensor for each of `Spaces.inputs`: a vector [N, width], or an image
    # [N, height, width, channels] in its raw dtype. Frames stack on the last axis, oldest first.
    parts: tuple[tf.Tensor, ...]
    legal: tuple[tf.Tensor, ...]  # The action mask [N, options], or an empty tuple.


class Encoder:
    """Normalizes continuous inputs, one-hot encodes discrete inputs, and stacks frames.

    Until `assign` gives it statistics, the encoder only clips continuous inputs. After that, an
    input that has never varied is encoded as 0, because its scale is unknown.
    """

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        self.spaces, self._inputs, self._frames = spaces, spaces.inputs, config.frame_stack or 1
        self._image_axes = {
            index: axes
            for index, leaf in enumerate(spaces.observation.leaves)
            if index != spaces.mask and (axes := image_axes(leaf, config.network))
        }
        self.images = tuple(self._image_axes)
        if config.network == "cnn" and not self.images:
            raise FatalError(
                f"--network=cnn needs a Box of two to four axes, and there are only "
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
        # These describe `Features.parts`, without the batch axis.
        self.specs = tuple(_repeated(spec, self._frames) for spec in frames)
        earlier = self._frames - 1
        kept = [*frames, tf.TensorSpec([1])]  # The last part flags the frames of this episode.
        self.state_spec = tuple(_repeated(spec, earlier) for spec in kept) if earlier else ()

    def __call__(self, observation: tuple[tf.Tensor, ...], state: State) -> tuple[Features, State]:
        """Returns the features of `observation`, and the state for the next step.

        `observation` has one tensor [N, ...] for each of `Spaces.inputs`. `state` holds the earlier
        frames, and is empty without frame stacking.
        """
        parts = [self._frame(observation, index) for index in range(len(self._inputs))]
        seen = None
        if state:  # The state holds raw values, which stay valid when the statistics change.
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
        """Returns `features.parts` as float32, with integer images scaled to [0, 1].

        Images of floats, and images that a `Reading` has already converted, keep their values.
        """
        parts = list(features.parts)
        for index in self.images:
            leaf = self._inputs[index]
            assert isinstance(leaf, Box)
            as_it_is = leaf.high.dtype.kind == "f" or leaf.conversion
            brightest = 1 if as_it_is else leaf.reading.unit or max(leaf.high.max(), 1)
            parts[index] = tf.cast(parts[index], tf.float32) * np.float32(1 / brightest)
        return parts

    def assign(self, moments: Moments) -> None:
        """Sets the normalizer from the moments of the `normalized` inputs, flattened and joined."""
        if self.normalized:
            spread = np.sqrt(moments.squared_deviations / max(moments.size, 1))
            varies = spread > _ROUNDING * abs(moments.mean) + _LEAST_SPREAD
            scale = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
            for variable, value in [(self._mean, moments.mean), (self._scale, scale)]:
                variable.assign(value.astype(np.float32), read_value=False)

    def _first_numbers(self, cutoff: int | None) -> np.ndarray | None:
        """Returns a mask over the normalized numbers: 0 where `cutoff` hides one, and else 1."""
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
            image, sides = observation[index], self._image_axes[index]
            order = [*sides, *(axis for axis in range(len(leaf.shape)) if axis not in sides)]
            if order != sorted(order):
                image = tf.transpose(image, [0, *(axis + 1 for axis in order)])
            return tf.reshape(image, [-1, *image_shape(leaf, sides)])
        if isinstance(leaf, Discrete) and index != self.spaces.mask:
            return _one_hot(observation[index], leaf)
        return self._flat(observation, index)

    def _normalize(self, parts: list[tf.Tensor], seen: tf.Tensor | None) -> list[tf.Tensor]:
        """Standardizes and clips `parts`, each [N, frames * width].

        With stacked frames, `seen` [N, frames] is 0 for frames from before the episode began.
        """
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
            return tf.TensorSpec(image_shape(leaf, self._image_axes[index]), leaf.dtype)
        if isinstance(leaf, Discrete) and index != self.spaces.mask:
            return tf.TensorSpec([leaf.options.sum()])
        return tf.TensorSpec([leaf.size])


def action_features(space: ActionSpace, action: tf.Tensor) -> tf.Tensor:
    """Encodes flat actions [N, A] as network inputs [N, width].

    Continuous actions are scaled so that their bounds are -1 and 1. Discrete actions are one-hot.
    """
    centre, half_range = space.bounds.scale
    numbers, choices = tf.split(action, [space.bounds.size, -1], axis=1)
    leaf = Discrete(np.zeros_like(space.options), space.options - 1)
    flags = [_one_hot(tf.cast(choices, tf.int32), leaf)] if leaf.size else []
    return tf.concat([(numbers - centre) / half_range, *flags], axis=1)


def image_axes(leaf: Leaf, network: str | None) -> tuple[int, ...]:
    """Returns the axes of an image's height and width, or () if `leaf` is not an image.

    The leaf's `Reading` decides if it can. Otherwise the shape, dtype and `network` setting decide.
    """
    if not isinstance(leaf, Box):
        return ()
    if leaf.reading.image_axes is not None:
        return tuple(leaf.reading.image_axes)
    shape = leaf.shape
    if network == "mlp" or len(shape) not in (2, 3):
        return ()
    first = int(len(shape) == 3 and shape[0] < _SMALLEST_IMAGE <= shape[2])
    is_image = leaf.dtype == np.uint8 and min(shape[first : first + 2]) >= _SMALLEST_IMAGE
    return (first, first + 1) if is_image or network == "cnn" else ()


def image_shape(leaf: Leaf, sides: tuple[int, ...]) -> tuple[int, int, int]:
    """Returns the height, width and channels of an image whose height and width axes are `sides`.

    All other axes, such as an axis of frames, are merged into the channels.
    """
    height, width = (leaf.shape[axis] for axis in sides)
    return height, width, leaf.size // (height * width)


def _one_hot(values: tf.Tensor, leaf: Discrete) -> tf.Tensor:
    """Concatenates the one-hot vectors of all choices. A value out of range gives all zeros."""
    values = tf.reshape(values, [-1, leaf.size])
    owners = np.repeat(np.arange(leaf.size), leaf.options)
    options = np.arange(len(owners)) - (np.cumsum(leaf.options) - leaf.options)[owners]
    stands_for = (options + leaf.low.ravel()[owners]).astype(np.int32)
    return tf.cast(tf.gather(values, owners.astype(np.int32), axis=1) == stands_for, tf.float32)


def _repeated(frame: tf.TensorSpec, count: int) -> tf.TensorSpec:
    return tf.TensorSpec([*frame.shape[:-1], frame.shape[-1] * count], frame.dtype)
