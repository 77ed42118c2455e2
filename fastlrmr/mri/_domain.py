"""Detect an axis of k-space that is already transformed to the image domain."""

import numpy as np

from .._base.types import Array
from ._peaks import MIN_AXIS_LENGTH, MIN_PEAK_RATIO
from ._scan import IMAGE_AXES, Scan, power


def _compute_spread(powers: Array) -> float:
    """Return the circular variance of a power profile, which no circular shift changes."""
    phases = np.exp(2j * np.pi * np.arange(len(powers)) / len(powers))
    return float(1 - abs(powers @ phases) / powers.sum())


def _compute_spreads(values: Array, axis: int) -> tuple[float, float]:
    """Return the spread of the power along `axis`, and the spread of its Fourier transform."""
    lines = np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])
    powers = power(lines).sum(axis=0)
    correlation = np.vdot(lines, np.roll(lines, 1, axis=1)) / powers.sum()  # Wiener-Khinchin
    return _compute_spread(powers), float(1 - abs(correlation))


def check_domain(scan: Scan) -> None:
    """Raise if one axis is an image axis and the other a frequency axis.

    The power of an image is far more concentrated in frequency than in space.
    """
    if min(scan.visits.shape) < 2 * MIN_AXIS_LENGTH or not scan.time_average.any():
        return
    spreads = {axis: _compute_spreads(scan.time_average, axis) for axis in IMAGE_AXES}
    for axis, other_axis in (IMAGE_AXES, IMAGE_AXES[::-1]):
        spread, transformed_spread = spreads[axis]
        other_spread, other_transformed_spread = spreads[other_axis]
        is_image_axis = spread > MIN_PEAK_RATIO * transformed_spread
        if is_image_axis and MIN_PEAK_RATIO * other_spread < min(spread, other_transformed_spread):
            raise ValueError(
                f"axis {axis} of kspace is in the image domain, as after a transform of the "
                "readout: its power is less concentrated than that of its Fourier transform; "
                f'apply numpy.fft.fft(kspace, axis={axis}, norm="ortho"), between ifftshift and '
                "fftshift on that axis if centered=True"
            )
