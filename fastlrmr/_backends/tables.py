"""Products on the rows of a table, which belong to groups of any size and in any order."""

import numpy as np
from scipy import sparse

from .._base.linalg import squared_norms
from .._base.types import Array
from .._protocol.tables import PosteriorFactors

_CHUNK_ENTRIES = (
    32_768  # of the vectors that are gathered at a time, so that they stay in the cache
)


def sum_group_products(weights: Array, design: Array, groups: Array, group_count: int) -> Array:
    """Return weights^T design over each group's rows, as (groups, k, p) for (N, k) weights."""
    row_count, width = weights.shape
    indices = groups[:, None] * width + np.arange(width)
    selector = sparse.csc_array(
        (weights.ravel(), indices.ravel(), np.arange(row_count + 1) * width),
        shape=(group_count * width, row_count),
    )
    return (selector @ design).reshape(group_count, width, design.shape[1])


def apply_group_vectors(design: Array, vectors: Array, groups: Array) -> Array:
    """Return each row times its group's vectors, as (N, k) for (groups, k, p) vectors."""
    products = np.empty((len(design), vectors.shape[1]))
    chunk_size = _CHUNK_ENTRIES // max(vectors[0].size, 1) + 1
    for start in range(0, len(design), chunk_size):
        rows = slice(start, start + chunk_size)
        products[rows] = np.einsum("ij,ikj->ik", design[rows], vectors.take(groups[rows], axis=0))
    return products


def compute_row_variances(
    design: Array, factors: PosteriorFactors, groups: Array
) -> tuple[Array, Array]:
    """Return the variance of each fitted value given the mean, and the part that the mean adds."""
    projections = design @ factors.basis
    local_variances = squared_norms(apply_group_vectors(projections, factors.local_factors, groups))
    sensitivities = np.ascontiguousarray(factors.sensitivities.mT)
    derivatives = design - apply_group_vectors(projections, sensitivities, groups)  # in the mean
    return local_variances, squared_norms(derivatives @ factors.mean_factor.T)


def decompose_design(design: Array) -> tuple[Array, Array]:
    """Return the right singular vectors and the singular values, without those lost to rounding."""
    if len(design) < design.shape[1]:
        axes, values, _ = np.linalg.svd(design.T, full_matrices=False)
    else:
        eigenvalues, axes = np.linalg.eigh(design.T @ design)
        values = np.sqrt(np.maximum(eigenvalues, 0))
    resolution = np.finfo(float).eps * (design.shape[1] + len(design) ** 0.5)
    return axes, np.where(values**2 > resolution * values.max() ** 2, values, 0)
