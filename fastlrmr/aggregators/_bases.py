"""Combine the nodes' bases through their projectors, without forming one for each node."""

import numpy as np

from .._base.linalg import (
    adjoint,
    compute_top_eigenpairs,
    gaussian,
    orthonormal,
    squared_norms,
    upper_median,
)
from .._base.principal import compute_principal_basis
from .._base.types import Array
from ._gram import Gram, ImplicitGram, estimate_median
from ._median import compute_median_weights_from_gram
from ._spread import MAX_PAIRWISE, Spread

_BLOCK_ENTRIES = 2**20  # of the inner products between all columns, held at a time
_MEDIAN_TOLERANCE = 1e-6  # only the order of the distances to the median matters
_MIN_SKETCH_SIZE = 16  # leading directions of the projectors' sum that many nodes are compared in
_SKETCH_SIZE_PER_RANK = 4  # room for the honest subspace, and for three of colluding nodes
_SKETCH_ITERATIONS = 3
_ROUNDING = 1e-14  # smaller sines are rounding error
_OUTLIER_SINE_RATIO = 1.5  # times the median sine to a mean that includes each basis


def _concatenate_bases(bases: Array) -> Array:
    return bases.swapaxes(0, 1).reshape(bases.shape[1], -1)


def _build_projector_gram(bases: Array) -> Gram:
    """Return tr(P_i P_j) = ||U_i^H U_j||_F^2 for orthonormal bases (L, n, r); sketched for many."""
    return _build_sketched_gram(bases) if len(bases) > MAX_PAIRWISE else _build_pairwise_gram(bases)


def _build_sketched_gram(bases: Array) -> ImplicitGram:
    """Return the projectors' Gram matrix, with products that are linear in both L and n.

    Q spans the leading directions of the projectors' sum. The parts of two projectors whose rows
    and columns are both outside Q count as orthogonal, since a direction that many nodes share is
    in Q. The diagonal is exact, and so is the whole matrix if Q has n columns.
    """
    count, n, rank = bases.shape
    columns = bases.swapaxes(1, 2).reshape(-1, n)
    conjugates = columns.conj()
    sketch_size = min(max(_SKETCH_SIZE_PER_RANK * rank, _MIN_SKETCH_SIZE), n)
    Q = gaussian(np.random.default_rng(0), (n, sketch_size), bases.dtype)
    for _ in range(_SKETCH_ITERATIONS):
        Q = orthonormal(columns.T @ (conjugates @ Q))
    inside = conjugates @ Q  # each U_i^H Q
    blocks = inside.reshape(count, rank, -1)
    outside_norms = squared_norms((np.eye(rank) - blocks @ adjoint(blocks)).reshape(count, -1))

    def multiply_gram(weights: Array) -> Array:
        total = columns.T @ (inside * weights.repeat(rank)[:, None])  # the weighted sum, times Q
        images = conjugates @ (2 * total - Q @ (adjoint(Q) @ total))
        products = np.vecdot(inside.reshape(count, -1), images.reshape(count, -1)).real
        return products + outside_norms * weights

    return ImplicitGram(np.full(count, float(rank)), multiply_gram)


def _build_pairwise_gram(bases: Array) -> Array:
    count, _, rank = bases.shape
    wide = _concatenate_bases(bases)
    gram = np.empty((count, count))
    block = max(_BLOCK_ENTRIES // (count * rank**2), 1)
    for first in range(0, count, block):
        later = wide[:, first * rank :]
        products = adjoint(later[:, : block * rank]) @ later
        products = products.reshape(-1, rank, later.shape[1])
        squares = np.einsum("ijk,ijk->ik", products, products.conj()).real
        rows = squares.reshape(len(squares), -1, rank) @ np.ones(rank)
        gram[first : first + block, first:] = rows
        gram[first:, first : first + block] = rows.T
    return gram


def _compute_mean_subspace(bases: Array, weights: Array) -> Array:
    """Return the top directions of the weighted mean of the projectors."""
    _, n, rank = bases.shape
    kept = weights > 0
    if kept.sum() == 1:
        return bases[kept][0]
    wide = _concatenate_bases(bases[kept] * np.sqrt(weights[kept])[:, None, None])
    if len(bases) > MAX_PAIRWISE:  # iterates, where a direct solve would be cubic in L
        return compute_principal_basis(wide.T, rank)
    if n <= wide.shape[1]:
        return compute_top_eigenpairs(wide @ adjoint(wide), rank)[1]
    # No top eigenvalue is below the largest weight, so this division loses no digits.
    values, vectors = compute_top_eigenpairs(adjoint(wide) @ wide, rank)
    return wide @ (vectors / np.sqrt(values))


def _compute_filter_weights(bases: Array, shares: Array) -> Array:
    _, n, rank = bases.shape
    return Spread(_build_projector_gram(bases), shares, n * rank).weights()


def compute_largest_sines(U: Array, bases: Array) -> Array:
    """Return ||(I - U U^H) V||_2 for each V in (..., n, r). All must be orthonormal."""
    outside = bases - U @ (adjoint(U) @ bases)
    inside = adjoint(U) @ outside  # nonzero only through rounding error
    squares = np.linalg.eigvalsh(adjoint(outside) @ outside - adjoint(inside) @ inside)
    return np.sqrt(np.minimum(abs(squares[..., -1]), 1))


def compute_relative_errors(sines: Array, shares: Array) -> Array:
    """Return each node's sine over the median one, allowing for its share of the data."""
    errors = np.maximum(sines, _ROUNDING) * np.sqrt(np.minimum(shares / upper_median(shares), 1))
    return errors / upper_median(errors)


def select_median_basis(bases: Array) -> tuple[Array, Array]:
    """Return the basis whose projector is nearest the geometric median, and each one's weight."""
    bases = orthonormal(bases)
    gram = _build_projector_gram(bases)
    if isinstance(gram, np.ndarray):
        weights = compute_median_weights_from_gram(gram)
    else:
        weights = estimate_median(gram, np.full(len(bases), 1 / len(bases)), _MEDIAN_TOLERANCE)[0]
    nearest = (gram @ weights).argmax()
    return bases[nearest], (np.arange(len(bases)) == nearest).astype(float)


def mean_of_agreeing(bases: Array, shares: Array) -> tuple[Array, Array]:
    """Return the top directions of the filtered mean of the projectors, and each one's weight."""
    bases = orthonormal(bases)
    weights = _compute_filter_weights(bases, shares)
    return _compute_mean_subspace(bases, weights), weights


def compute_consensus_basis(bases: Array, shares: Array) -> tuple[Array, Array]:
    """Return `mean_of_agreeing`, also without the bases that are far off in a single direction.

    At a high rank, one wrong direction hides in the sum over all angles. Initialisation can
    tolerate that, but the final estimate cannot.
    """
    bases = orthonormal(bases)
    weights = _compute_filter_weights(bases, shares)
    while True:
        U = _compute_mean_subspace(bases, weights)
        errors = compute_relative_errors(compute_largest_sines(U, bases), shares)
        kept = weights * (errors < _OUTLIER_SINE_RATIO)
        if np.count_nonzero(kept) in (0, np.count_nonzero(weights)):
            return U, weights
        weights = kept / kept.sum()
