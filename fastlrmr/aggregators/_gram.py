"""The median and the top principal direction of L points, from products with their Gram matrix.

The matrix need not be formed, and then time and memory are linear in L.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .._base.linalg import upper_median
from .._base.types import Array

RESOLUTION = 1e-14  # of the squared lengths: inner products cannot see a smaller squared distance
_MAX_MEDIAN_STEPS = 200  # with 45% of the points far off, this many shrink the error by 1e17
_MAX_LANCZOS_STEPS = 120  # bounds the memory; only a nearly tied eigenvalue needs more
_CONVERGENCE_CHECK_INTERVAL = (
    6  # a check costs several steps, and fewer could settle on the wrong eigenvalue
)


class ImplicitGram:
    """A Gram matrix that is known by its diagonal and its product with a vector."""

    def __init__(self, squared_lengths: Array, multiply: Callable[[Array], Array]) -> None:
        self._squared_lengths = squared_lengths
        self._multiply = multiply

    @classmethod
    def build_from_points(cls, points: Array) -> "ImplicitGram":
        """Return the Gram matrix of real (L, d) points."""
        return cls(np.einsum("ij,ij->i", points, points), lambda v: points @ (v @ points))

    def diagonal(self) -> Array:
        return self._squared_lengths

    def __matmul__(self, vector: Array) -> Array:
        return self._multiply(vector)


Gram = Array | ImplicitGram


def estimate_median(gram: Gram, weights: Array, max_gradient_norm: float) -> tuple[Array, Array]:
    """Return the geometric median's weights, and each point's squared distance from it.

    Weiszfeld's iteration starts at the mean with these weights, and ends once the unit vectors to
    the points average to under `max_gradient_norm` in length.
    """
    lengths = gram.diagonal()
    floor = max(RESOLUTION * upper_median(lengths), 1e-300)
    products = gram @ weights
    for _ in range(_MAX_MEDIAN_STEPS):
        inverse_distances = np.maximum(lengths - 2 * products + weights @ products, floor) ** -0.5
        previous_weights = weights
        previous_products = products
        weights = inverse_distances / inverse_distances.sum()
        products = gram @ weights
        if (weights - previous_weights) @ (products - previous_products) <= (
            max_gradient_norm / inverse_distances.mean()
        ) ** 2:
            break
    return weights, np.maximum(lengths - 2 * products + weights @ products, 0)


class Principal(NamedTuple):
    """The top eigenvalue of the sum of weight * offset offset^T, about the weighted mean."""

    value: float
    squared_projections: (
        Array  # (L,) each squared offset along its direction, at any scale; 0 without weight
    )


def find_top_component(gram: Gram, weights: Array, tolerance: float) -> Principal:
    """Find the direction in which the weighted points vary most, to a relative residual."""
    roots = np.sqrt(weights)
    shares = weights / weights.sum()

    def project_offsets(vector: Array) -> Array:
        mix = roots * vector
        products = gram @ (mix - shares * mix.sum())
        return products - shares @ products

    start = np.random.default_rng(0).standard_normal(len(weights)) * (weights > 0)
    value, vector = _run_lanczos(lambda v: roots * project_offsets(v), start, tolerance)
    return Principal(value, (project_offsets(vector) * (weights > 0)) ** 2)


def _run_lanczos(
    multiply: Callable[[Array], Array], start: Array, tolerance: float
) -> tuple[float, Array]:
    """Return a symmetric operator's top eigenpair. ARPACK would restart at random at low rank."""
    steps = min(len(start), _MAX_LANCZOS_STEPS)
    basis = np.empty((steps, len(start)))
    diagonal = np.empty(steps)
    off_diagonal = np.empty(steps)
    vector = start
    length = (start @ start) ** 0.5
    largest = 0.0
    for k in range(steps):
        basis[k], known = vector / length, basis[: k + 1]
        vector = multiply(basis[k])
        overlaps = known @ vector
        vector -= overlaps @ known
        vector -= (known @ vector) @ known  # once is not enough where most of it cancels
        diagonal[k] = overlaps[k]
        off_diagonal[k] = (length := (vector @ vector) ** 0.5)
        largest = max(largest, abs(overlaps[k]))
        if (
            length <= RESOLUTION * largest
            or (k + 1) % _CONVERGENCE_CHECK_INTERVAL == 0
            or k + 1 == steps
        ):
            value, mix = _solve_tridiagonal_eigenpair(diagonal[: k + 1], off_diagonal[: k + 1])
            if length * abs(mix[k]) <= tolerance * largest:
                break
    return value, mix @ known


def _solve_tridiagonal_eigenpair(diagonal: Array, off_diagonal: Array) -> tuple[float, Array]:
    size = len(diagonal)
    _, values, vectors, _ = lapack.dstemr(diagonal, off_diagonal.copy(), 2, 0, 0, size, size)
    return float(values[0]), vectors[:, 0]
