"""Chooses a `Reading` for each Box: its offset, its scale and whether it is an image.

The choice depends on the Box's bounds and, for observations, on a few sampled values.
"""

import numpy as np

from distrl.core.spaces import ActionSpace, Box, Leaves, Reading, Readings, Spaces

SMALLEST_IMAGE = 5  # The shortest side of an image, in pixels.
_SMALLEST_PICTURE = 32  # The shortest side if not uint8. A smaller array may well be a table.
_LARGEST_CODE = 16  # A small grid with values up to this holds tile types, not brightness.
# Bounds that mean infinity: magnitudes from _HUGE up, MuJoCo's 1e10 and 32-bit integer limits.
_HUGE, _STAND_INS = 1e15, (-1e10, 1e10, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1)
_ORDINARY_HALF_RANGES = (1e-3, 1e3)
# Both are standard deviations relative to a value's size. Below _COARSE_SPREAD, float32 resolves
# the spread into fewer than about 32 levels, so the value is centred in float64 first. Below
# _ROUNDING_SPREAD, the spread is only float64's own rounding error.
_COARSE_SPREAD, _ROUNDING_SPREAD = 2.0**-18, 2.0**-50


def of_actions(space: ActionSpace) -> Readings:
    """Returns a `Reading` (offset and scale), by name, for each Box action with extreme bounds.

    The reading maps the bounds to [-1, 1]. Bounds are extreme if they are very narrow, very wide or
    far from zero for their width.
    """
    readings = {}
    for name, leaf in zip(space.names("action"), space.leaves, strict=True):
        if isinstance(leaf, Box):
            spans = _is_real(leaf.low) & _is_real(leaf.high) & (leaf.low < leaf.high)
            low = np.where(spans, leaf.low.astype(float), -1)
            high = np.where(spans, leaf.high.astype(float), 1)
            centre, half = (high + low) / 2, (high - low) / 2
            least, most = _ORDINARY_HALF_RANGES
            if ((half < least) | (half > most) | (abs(centre) > 100 * half)).any():
                readings[name] = Reading(centre.tolist(), half.tolist())
    return readings


def of_observations(spaces: Spaces, samples: Leaves, network: str | None) -> Readings:
    """Returns a `Reading` (offset, scale and image axes) for each Box observation, by name.

    `samples` holds N observations, as an array [N, ...] for each part of the space, in the
    environment's own dtype. `network` is the value of `--network`.
    """
    space, readings = spaces.observation, {}
    for index, (name, leaf) in enumerate(
        zip(space.names("observation"), space.leaves, strict=True)
    ):
        if isinstance(leaf, Box) and index != spaces.mask and leaf.size:
            values = np.nan_to_num(samples[index].astype(float), posinf=0, neginf=0)
            if axes := _image_axes(leaf, values, network):
                readings[name] = Reading(*_pixel_range(leaf, values), image_axes=axes)
            else:
                readings[name] = Reading(_origin(leaf, values), image_axes=())
    return readings


def _is_real(bound: np.ndarray) -> np.ndarray:
    """Returns True where `bound` is a real limit and not a placeholder for infinity."""
    bound = bound.astype(float)
    return (abs(bound) < _HUGE) & ~np.isin(bound, _STAND_INS)


def _image_axes(leaf: Box, values: np.ndarray, network: str | None) -> tuple[int, ...]:
    """Returns the axes of an image's height and width, or () if `leaf` is not an image.

    The axes are adjacent: a pair of equal sizes if there is one, or else the largest pair. `values`
    holds sampled observations. `network` is `--network`, where "mlp" rules an image out and "cnn"
    forces one.
    """
    shape = leaf.shape
    if network == "mlp" or len(shape) not in (2, 3, 4):
        return ()

    def likeness(axis: int) -> tuple[bool, int]:
        return shape[axis] == shape[axis + 1] >= SMALLEST_IMAGE, min(shape[axis : axis + 2])

    first = max(range(len(shape) - 1), key=likeness)
    side = likeness(first)[1]
    if leaf.low.dtype == np.uint8:
        holds_codes = side < _SMALLEST_PICTURE and 1 < values.max() <= _LARGEST_CODE
        is_image = side >= SMALLEST_IMAGE and not holds_codes
    else:
        alike = leaf.low.min() == leaf.low.max() and leaf.high.min() == leaf.high.max()
        is_bounded = _is_real(leaf.high).all() or len(shape) > 2
        is_image = side >= _SMALLEST_PICTURE and alike and bool(is_bounded)
    return (first, first + 1) if is_image or network == "cnn" else ()


def _pixel_range(leaf: Box, values: np.ndarray) -> tuple[float | None, float | None]:
    """Returns (origin, unit) for an image, whose pixels become (pixel - origin) / unit.

    They are the lowest value and the span of the bounds of `leaf`. The sampled images `values` are
    used instead if `leaf` is unbounded or they cover very little of its range. For a uint8 image
    the origin is None, and so is the unit unless its values are all small.
    """
    if leaf.low.dtype == np.uint8:
        # The image is stored and sent as uint8, and only the network scales it.
        return None, float(values.max()) if 0 < values.max() <= _LARGEST_CODE else None
    low, span = float(values.min()), float(np.ptp(values))
    if _is_real(leaf.low).all() and _is_real(leaf.high).all():
        declared = float(leaf.high.max()) - float(leaf.low.min())
        if not 0 < span < declared / (100 if leaf.low.dtype.kind == "f" else 8):
            low, span = float(leaf.low.min()), declared
    return low, span or 1.0


def _origin(leaf: Box, values: np.ndarray) -> list[float] | None:
    """Returns an offset to subtract from observations before the cast to float32, or None.

    `values` holds samples of the Box `leaf`. The offset is the first sample in entries whose
    variation float32 would round away, and 0 elsewhere. None means that no entry needs one.
    """
    if np.can_cast(leaf.low.dtype, np.float32):
        return None
    size, spread = abs(values[0]), (values - values[0]).std(axis=0)
    is_fine = (spread > _ROUNDING_SPREAD * size) | (size > 1 / _COARSE_SPREAD)
    lost = is_fine & (spread < _COARSE_SPREAD * size)
    return np.where(lost, values[0], 0).tolist() if lost.any() else None
