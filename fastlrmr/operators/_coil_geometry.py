"""Precondition Fourier sampling with coil maps, (coils, n1, n2), by the per-frequency counts."""

import numpy as np
import scipy  # which loads a subpackage on first use
from numpy.typing import DTypeLike

from .._base.types import Array

_MIN_RELATIVE_DENSITY = 0.01  # of the mean; bounds the preconditioner's gain


def _apply_floor(values: Array) -> Array:
    return np.maximum(values, _MIN_RELATIVE_DENSITY * values.mean())


class CoilPreconditioner:
    """About the inverse of the mean A_k^H A_k: a scale for each pixel, and one for each frequency.

    The second comes from the nearest circulant matrix: the counts convolved with the maps' spectra.
    """

    def __init__(self, sample_counts: Array, maps: Array, dtype: DTypeLike) -> None:
        powers = np.sum(abs(maps) ** 2, axis=0)
        scales = np.sqrt(powers.mean() / _apply_floor(powers))
        spectrum = np.sum(abs(scipy.fft.fft2(maps * scales)) ** 2, axis=0)
        density = scipy.fft.ifft2(
            scipy.fft.fft2(sample_counts) * scipy.fft.fft2(spectrum).conj()
        ).real
        real = np.finfo(np.dtype(dtype).name).dtype
        self._scales = scales.astype(real)[..., None]
        self._weights = (density.mean() / _apply_floor(density)).astype(real)[..., None]

    def __call__(self, vectors: Array) -> Array:
        images = self._scales * vectors.reshape(*self._scales.shape[:2], vectors.shape[1])
        images = scipy.fft.ifft2(self._weights * scipy.fft.fft2(images, axes=(0, 1)), axes=(0, 1))
        return (self._scales * images).reshape(vectors.shape)
