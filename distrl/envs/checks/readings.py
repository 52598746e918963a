"""Decides how networks are to take each Box, from its bounds and from a few of its values."""

import numpy as np

from distrl.core.spaces import ActionSpace, Box, Leaves, Reading, Readings, Spaces

SMALLEST_IMAGE = 5  # Pixels a side.
_SMALLEST_PICTURE = 32  # Of a type other than uint8. A smaller array may well be a table.
_LARGEST_CODE = 16  # A small grid with no larger value holds kinds of tiles, not brightness.
# Bounds that stand for infinity: anything from the first on, MuJoCo's and the integer types'.
_HUGE, _STAND_INS = 1e15, (-1e10, 1e10, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1)
_ORDINARY_HALF_RANGES = (1e-3, 1e3)
# A reading is centred in float64 if float32 would leave its spread fewer than about 32 levels.
# Below the second figure, the spread is float64's own rounding.
_COARSE_SPREAD, _ROUNDING_SPREAD = 2.0**-18, 2.0**-50


def of_actions(space: ActionSpace) -> Readings:
    """Actions with extreme bounds are learned between -1 and 1. Others need no conversion."""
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
    """`samples` has an array [N, ...] for each leaf, in the environment's own type."""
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
    bound = bound.astype(float)
    return (abs(bound) < _HUGE) & ~np.isin(bound, _STAND_INS)


def _image_axes(leaf: Box, values: np.ndarray, network: str | None) -> tuple[int, ...]:
    """Height and width are neighbours: a square pair if there is one, or else the largest."""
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
    """The darkest value and the span: the bounds', unless the pixels use hardly any of that."""
    if leaf.low.dtype == np.uint8:
        # It stays uint8 on its way, and the network scales it.
        return None, float(values.max()) if 0 < values.max() <= _LARGEST_CODE else None
    low, span = float(values.min()), float(np.ptp(values))
    if _is_real(leaf.low).all() and _is_real(leaf.high).all():
        declared = float(leaf.high.max()) - float(leaf.low.min())
        if not 0 < span < declared / (100 if leaf.low.dtype.kind == "f" else 8):
            low, span = float(leaf.low.min()), declared
    return low, span or 1.0


def _origin(leaf: Box, values: np.ndarray) -> list[float] | None:
    """The first observation, in those entries whose changes float32 would round away."""
    if np.can_cast(leaf.low.dtype, np.float32):
        return None
    size, spread = abs(values[0]), (values - values[0]).std(axis=0)
    is_fine = (spread > _ROUNDING_SPREAD * size) | (size > 1 / _COARSE_SPREAD)
    lost = is_fine & (spread < _COARSE_SPREAD * size)
    return np.where(lost, values[0], 0).tolist() if lost.any() else None
