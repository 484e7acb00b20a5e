"""Stored values to grey levels from 0 to 1, the same way for every file format."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from ecam.errors import ImageError

Curve = Callable[[NDArray[np.float64]], NDArray[np.float64]]
"""Maps stored values to grey levels."""


def to_grey(values: NDArray) -> NDArray:
    """(height, width) from that or from (height, width, channels). Alpha is ignored."""
    if values.ndim == 2:
        return values
    if values.shape[2] < 3:
        return values[..., 0]
    return cv2.cvtColor(np.ascontiguousarray(values[..., :3]), cv2.COLOR_RGB2GRAY)


def value_range(values: NDArray) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        raise ImageError("the image holds pixels that are not finite numbers")
    if low == high:
        raise ImageError("the image is constant: every pixel has the same value")
    return low, high


def plain_curve(values: NDArray, low: float, high: float, bits: int) -> Curve:
    """The line from black to white for values, from `low` to `high`, that come with no window.

    White is the top of the depth in use, so 12 bits stored in 16 look like their 8-bit copy.
    A deep image that fills little of that depth is stretched over its own range.
    """
    black, white = 0.0, 1.0
    if low < 0:
        black, white = -(2.0 ** (bits - 1)), 2.0 ** (bits - 1) - 1
    elif values.dtype.kind != "f" or high > 1:
        depth = next((depth for depth in (8, 10, 12, 14, 16) if high < 2**depth), bits)
        white = 2.0 ** min(depth, bits) - 1
    faint = values.dtype != np.uint8 and high - low < (white - black) / 4
    if faint or low < black or high > white:
        black, white = low, high
    return lambda stored: (stored - black) / (white - black)


def apply_curve(values: NDArray, low: float, high: float, curve: Curve) -> NDArray[np.float32]:
    """Integers of up to 16 bits go through a look-up table, so the curve sees each value once."""
    if values.dtype.kind == "f" or values.itemsize > 2:
        pixels = np.empty(values.shape, np.float32)
        for top in range(0, len(values), 64):
            pixels[top : top + 64] = curve(values[top : top + 64].astype(np.float64)).clip(0, 1)
        return pixels
    stored = np.arange(int(low), int(high) + 1)
    table = np.zeros(256**values.itemsize, np.float32)
    table[stored] = curve(stored.astype(np.float64)).clip(0, 1)  # negative values count from the end
    if values.dtype == np.uint8:
        return np.asarray(cv2.LUT(np.ascontiguousarray(values), table), np.float32)
    return np.ascontiguousarray(table[values])
