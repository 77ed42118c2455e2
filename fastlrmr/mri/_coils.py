"""Coil maps as polynomials, fitted to the time-averaged k-space and refitted with the frames.

A polynomial, unlike a Fourier series, follows a map up to the edges of a full field of view.
"""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.linalg import solve

from .._base.types import Array
from ._scan import BLUR_RADIUS, Scan, power

_MAX_DEGREE = 7  # along each axis; more detail than this is the body's, or a ghost of its motion
_INITIAL_DEGREE = 4  # too low to follow a map across the edge of the field of view
_RIDGE_WEIGHT = 3e-6  # of the total weight; it keeps the maps smooth where there is little signal
_MOMENTUM = 0.8  # the frames absorb most of a map's error, so refits converge slowly without it
_MIN_OFFSET_MISFIT_RATIO = 2  # an offset field of view must reduce the misfit by this factor
_CALIBRATION_FREQUENCIES = np.arange(
    -1, 2
)  # without most of these frequencies, aliasing is fitted as maps


def normalize_maps(maps: Array) -> tuple[Array, Array]:
    """Split maps, (coils, ...), into ones whose squares sum to 1, and the inverse of their size."""
    sizes = np.hypot.reduce(abs(maps), axis=0)
    inverse = np.divide(1, sizes, np.zeros_like(sizes), where=sizes > np.finfo(sizes.dtype).tiny)
    return maps * inverse, inverse


def _build_basis(length: int, degree: int) -> Array:
    return legvander(np.linspace(-1, 1, length), min(degree, length - 1))


def fit_polynomials(coil_images: Array, image: Array, degree: int, edges: Sequence[int]) -> Array:
    """Return the polynomial maps for which maps * image is nearest to `coil_images`.

    Along each axis, the polynomials begin at the index in `edges` and wrap round to it.
    """
    rows, columns = (
        np.roll(_build_basis(length, degree), edge, axis=0)
        for length, edge in zip(image.shape, edges, strict=True)
    )
    weights = power(image).astype(float)
    row_pairs, column_pairs = (basis[:, :, None] * basis[:, None] for basis in (rows, columns))
    gram = np.tensordot(row_pairs.T @ weights, column_pairs, 1).swapaxes(1, 2)
    orders = np.add.outer(*(np.arange(basis.shape[1]) ** 2 for basis in (rows, columns))).ravel()
    ridge = _RIDGE_WEIGHT * (weights.sum() or 1) * (1 + orders)
    moments = rows.T @ (coil_images * image.conj()) @ columns
    system = gram.reshape(len(ridge), -1) + np.diag(ridge)
    terms = solve(system, moments.reshape(len(moments), -1).T, assume_a="pos")
    return (rows @ terms.T.reshape(moments.shape) @ columns.T).astype(np.complex64, order="C")


def _find_edge(coil_images: Array, image: Array) -> int:
    """Return the row from which polynomials fit the columns of blurred coil images best."""
    length, width = image.shape
    stride = max(width // (2 * BLUR_RADIUS), 1)  # the blurred columns in between are redundant
    image = image[:, ::stride].T
    products = (coil_images[:, :, ::stride].T * image[:, :, None])[:, None]
    indices = np.arange(length)
    bases = _build_basis(length, _INITIAL_DEGREE)[indices - indices[:, None]]  # one for each edge
    transposed = bases.swapaxes(1, 2)
    grams = (transposed * power(image)[:, None, None]) @ bases
    grams += _RIDGE_WEIGHT * (power(image).sum() / len(image) or 1) * np.eye(bases.shape[2])
    moments = transposed @ products
    explained_powers = np.sum(moments.conj() * np.linalg.solve(grams, moments), axis=(0, 2, 3))
    return int(explained_powers.real.argmax())


def _find_edges(coil_images: Array, image: Array) -> Sequence[int]:
    """Return the index on each axis at which the maps are discontinuous.

    It is the edge of the array, or its middle in a centred scan, unless the view is offset.
    """

    def compute_misfit(edges: Sequence[int]) -> float:
        maps = fit_polynomials(coil_images, image, _INITIAL_DEGREE, edges)
        return float(power(maps * image - coil_images).sum())

    standard = min([0, 0], [-(length // 2) for length in image.shape], key=compute_misfit)
    offset = _find_edge(coil_images, image), _find_edge(coil_images.swapaxes(1, 2), image.T)
    edges = list(standard)
    for axis in (0, 1):
        candidate = list(offset)
        candidate[axis] = standard[axis]
        if _MIN_OFFSET_MISFIT_RATIO * compute_misfit(offset) < compute_misfit(candidate):
            edges[axis] = offset[axis]
    return edges


class MapEstimator:
    """Finds unit maps, (coils, n1, n2), which take in the phase of the blurred mean image."""

    def __init__(self, scan: Scan) -> None:
        is_sampled = scan.visits > 0
        center = is_sampled.take(_CALIBRATION_FREQUENCIES, 0, mode="wrap").take(
            _CALIBRATION_FREQUENCIES, 1, mode="wrap"
        )
        if center.mean() < 0.5:
            raise ValueError(
                "cannot estimate the coil maps, since most frequencies next to zero are sampled "
                "in no frame; pass the maps as coils="
            )
        coil_images = scan.blurred_images
        image = np.linalg.norm(coil_images, axis=0)
        self._edges = _find_edges(coil_images, image)
        self._degree = _INITIAL_DEGREE
        self.first_maps = self._previous = self._fit(coil_images, image)

    def _fit(self, coil_images: Array, image: Array) -> Array:
        return normalize_maps(fit_polynomials(coil_images, image, self._degree, self._edges))[0]

    def refit(self, maps: Array, image: Array, residuals: Array) -> Array:
        """Return better maps, from the mean frame and the `Encoding.compute_mean_residuals`."""
        self._degree = min(self._degree + 1, _MAX_DEGREE)  # early ghosts must not get into the maps
        extrapolated_maps, self._previous = maps + _MOMENTUM * (maps - self._previous), maps
        return self._fit(extrapolated_maps * image + residuals, image)
