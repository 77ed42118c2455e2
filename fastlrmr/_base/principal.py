"""The top directions of a matrix's rows, to rounding error on any spectrum.

An iteration is tried first, since it is several times faster where there is a gap. Where it
foresees that it would be slower, a direct method takes over.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.linalg

from .linalg import adjoint, compute_top_eigenpairs, gaussian, orthonormal
from .types import Array

_GRAM_CONDITION = 1e5  # of the top eigenvalues; beyond it, a Gram matrix costs too many digits
_OVERSAMPLING = 6  # extra vectors, which widen the spectral gap and locate it
_DIRECT_COST = 4  # a direct solve takes as long as multiplying so many vectors a dimension
_MIN_PRODUCT_COUNT = 30  # a smaller budget seldom suffices
_IMPLICIT_SIZE = 100  # from so many dimensions a vector, forming the Gram matrix does not pay
_IMPLICIT_COST = 8  # a product with both factors is charged as so many with the Gram matrix
_RESTART_COST = 3  # a QR and the rotations take about as long as so many products
_RESIDUAL, _ROUNDING = 1e-13, 1e-14  # to accept: of eigenvalue `rank`, and of the first
_LOWEST_EDGE = 1e-3  # of eigenvalue `rank`; at low rank, the extra ones are zero
_MAX_DEGREE = 8  # of a filter, so that its edge is soon updated
_MAX_GROWTH = 1e8  # of the first direction over direction `rank`, between orthonormalisations

_Product = Callable[[Array], Array]


def compute_principal_basis(shard: Array, rank: int) -> Array:
    """Return an orthonormal (n, rank) basis of the top directions of the rows."""
    columns = shard.T
    wide = columns.shape[1] >= len(columns)
    values, vectors = _compute_gram_eigenpairs(columns if wide else adjoint(columns), rank)
    if not values[-1] * _GRAM_CONDITION > values[0]:
        return scipy.linalg.svd(columns, full_matrices=False, check_finite=False)[0][:, :rank]
    return vectors if wide else columns @ (vectors / np.sqrt(values))


def _compute_gram_eigenpairs(factor: Array, rank: int) -> tuple[Array, Array]:
    """Return the top eigenpairs of F F^H."""
    size = len(factor)
    block = rank + _OVERSAMPLING
    factor_adjoint = adjoint(factor)
    budget = _DIRECT_COST * size // block
    if budget < _MIN_PRODUCT_COUNT:
        return compute_top_eigenpairs(factor @ factor_adjoint, rank)
    start = gaussian(np.random.default_rng(0), (size, block), factor.dtype)
    if size >= _IMPLICIT_SIZE * block:
        found = _iterate(
            lambda V: factor @ (factor_adjoint @ V), start, rank, budget // _IMPLICIT_COST
        )
        if found:
            return found
    gram = factor @ factor_adjoint
    return _iterate(partial(np.matmul, gram), start, rank, budget) or compute_top_eigenpairs(
        gram, rank
    )


def _iterate(product: _Product, start: Array, rank: int, budget: int) -> tuple[Array, Array] | None:
    """Run Chebyshev-filtered subspace iteration, or give None if it needs too many products."""
    V = product(start)
    while True:
        V = orthonormal(V)
        image = product(V)
        values, rotation = (part[..., ::-1] for part in np.linalg.eigh(adjoint(V) @ image))
        V = V @ rotation
        image = image @ rotation
        first = values[0]
        last = values[rank - 1]
        if not last * _GRAM_CONDITION > first:
            return None
        residual = np.linalg.norm((image - V * values)[:, :rank], axis=0).max()
        excess = residual / (_RESIDUAL * last + _ROUNDING * first)
        if excess <= 1:
            return values[:rank], V[:, :rank]
        edge = max(values[-1], _LOWEST_EDGE * last)
        fastest, slowest = np.arccosh(2 * np.array([first, last]) / edge - 1) + 1e-9
        needed = int(np.log(2 * excess) / slowest) + 1
        if needed > budget:
            return None
        degree = min(needed, _MAX_DEGREE, int(np.log(_MAX_GROWTH) / (fastest - slowest + 1e-9)))
        V = _apply_chebyshev_filter(product, V, image, edge, degree)
        budget -= degree + _RESTART_COST


def _apply_chebyshev_filter(
    product: _Product, V: Array, image: Array, edge: float, degree: int
) -> Array:
    """Apply the polynomial that grows fastest beyond `edge`, and stays within 1 from 0 to it."""
    previous = V
    current = image * (2 / edge) - V
    for _ in range(degree - 1):
        previous, current = current, product(current) * (4 / edge) - 2 * current - previous
    return current
