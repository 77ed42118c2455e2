"""An orthogonal transform in time, whose cost is nearly linear in the length of the sequence."""

import numpy as np
from scipy.fft import dct, idct

from .._base.types import Array

MAX_BASIS_LENGTH = 128  # a pixel costs a product with a dense matrix of at most this order
_LEARNED_COMPONENT_COUNT = 32  # twice the default rank
_POWER_ITERATION_COUNT = 2


def _compute_reflector(spectra: Array) -> Array:
    """Return W, such that I - 2 W W^T moves the principal components into the first coordinates.

    It exchanges their span with the nearest one that lies in the first `MAX_BASIS_LENGTH`.
    """
    spectra = spectra.astype(float)  # in single precision, rounding would choose weak components
    components = np.eye(spectra.shape[1], _LEARNED_COMPONENT_COUNT)
    for _ in range(_POWER_ITERATION_COUNT):
        components = np.linalg.qr(spectra.T @ (spectra @ components)).Q
    left, _, right = np.linalg.svd(components[:MAX_BASIS_LENGTH], full_matrices=False)
    components[:MAX_BASIS_LENGTH] += left @ right
    return np.linalg.qr(components).Q.astype(np.float32)


class FastTransform:
    """The DCT, sorted by its power in some time series, and then a learned reflection if asked.

    Time series are the rows of a real matrix.
    """

    def __init__(self, series: Array, is_learned: bool) -> None:
        spectra = dct(series, norm="ortho")
        self._order = np.argsort(-np.square(spectra).sum(axis=0), kind="stable")
        self._inverse_order = self._order.argsort()
        self._reflector = _compute_reflector(spectra[:, self._order]) if is_learned else None

    def _reflect(self, spectra: Array) -> Array:
        if self._reflector is None:
            return spectra
        return spectra - 2 * (spectra @ self._reflector) @ self._reflector.T

    def apply(self, series: Array) -> Array:
        return self._reflect(dct(series, norm="ortho").take(self._order, axis=1))

    def apply_inverse(self, spectra: Array) -> Array:
        unsorted = self._reflect(spectra).take(self._inverse_order, axis=1)
        return idct(unsorted, norm="ortho", overwrite_x=True)
