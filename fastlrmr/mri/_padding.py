"""Find the zero padding of k-space, which masks of whole lines cannot exclude."""

import numpy as np
from scipy.fft import fftshift, ifftshift

from .._base.types import Array

# Below either fraction, the zeros are measured values, such as weak samples rounded to integers.
_MIN_NONZERO_FRACTION = 0.9  # of the samples that remain
_MIN_MEASURED_FRACTION = 1 / 8  # of the masks; twofold interpolation of both axes leaves a quarter


def _find_leading_zeros(has_data: Array) -> Array:
    """Return the zeros before the first entry with data, in each row of a centred grid."""
    widths = has_data.argmax(axis=1)[:, None]  # 0 in a row without data
    return np.arange(has_data.shape[1]) < widths


def exclude_zero_padding(masks: Array, nonzero: Array, centered: bool) -> Array:
    """Return the masks without the frequencies between the data and the edges of k-space.

    A partial echo, an elliptical shutter and interpolation all leave such frequencies, which are
    zero in every frame and coil. `nonzero` is (frames, coils, n1, n2).
    """
    has_sample = nonzero.any(axis=1) & masks
    has_data = has_sample.any(axis=0)
    grid = has_data if centered else fftshift(has_data)
    padding = np.zeros_like(grid)
    for turn_count in range(4):
        rotated = np.rot90(grid, turn_count)
        projection = rotated.max(axis=0, keepdims=True)  # covers the rows without data
        zeros = _find_leading_zeros(rotated) | _find_leading_zeros(projection)
        padding |= np.rot90(zeros, -turn_count)
    if not padding[1:, 1:].any():  # a symmetric image can be exactly zero at the Nyquist frequency
        return masks
    measured = masks & ~(padding if centered else ifftshift(padding))
    measured_count = np.count_nonzero(measured)
    is_padding = (
        np.count_nonzero(has_sample) >= _MIN_NONZERO_FRACTION * measured_count
        and measured_count >= _MIN_MEASURED_FRACTION * np.count_nonzero(masks)
        and measured.any(axis=(1, 2)).all()
    )
    return measured if is_padding else masks
