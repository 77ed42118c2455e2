"""Measure the peak of power that an image has at low frequencies, and test it against chance."""

from itertools import permutations

import numpy as np
from scipy.special import fdtri

from .._base.types import Array

MIN_PEAK_RATIO = (
    4  # an image has many times more power than this at low frequencies than at high ones
)
MIN_AXIS_LENGTH = 8  # a shorter one has no bands of low and high frequencies to compare
_SIGNIFICANCE_LEVEL = 1e-6  # of each test: the chance that white noise passes for a peak
_TINY = float(np.finfo(np.float32).tiny)


def get_band_indices(n: int) -> tuple[Array, Array]:
    """Return the quarter of an axis around index 0, and the quarter around its middle."""
    offsets = np.arange(-(n // 8), n // 8 + 1)
    return offsets % n, (offsets + n // 2) % n


def compute_critical_ratio(upper: int, lower: int) -> float:
    """Return the minimum significant ratio of two powers with these degrees of freedom."""
    return (
        max(MIN_PEAK_RATIO, float(fdtri(upper, lower, 1 - _SIGNIFICANCE_LEVEL)))
        if upper and lower
        else MIN_PEAK_RATIO
    )


def _compute_log_power(sums: Array, counts: Array, indices: Array) -> float:
    return np.log(sums[indices].sum() / max(counts[indices].sum(), 1) + _TINY)


def compute_middle_log_ratio(sums: Array, counts: Array) -> float:
    """Return the log of the mean power around the middle of an axis, over that around index 0.

    Each index along the axis has the `sums` of the powers of `counts` samples.
    """
    ends, middle = (_compute_log_power(sums, counts, band) for band in get_band_indices(len(sums)))
    return middle - ends


def compute_peak_height(sums: Array, counts: Array) -> float:
    """Return the log height of a peak at index 0 or in the middle, on the lower of its two sides.

    A signal that fades is high on one side only.
    """
    width, heights = len(sums) // MIN_AXIS_LENGTH, [0.0]
    for near, far in permutations(get_band_indices(len(sums))) if width else ():
        sides = [side for side in (near[:width], near[-width:]) if counts[side].any()]
        lower = min((_compute_log_power(sums, counts, side) for side in sides), default=-np.inf)
        heights.append(lower - _compute_log_power(sums, counts, far))
    return max(heights)
