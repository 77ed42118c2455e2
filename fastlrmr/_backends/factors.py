"""Run the kernel that fits shared coefficients to the nodes' factors."""

from typing import NamedTuple

import numpy as np

from .._base.types import Array
from .._kernels.blocks.pooling import pool_factors
from .interface import Prior


class PooledFit(NamedTuple):
    """Each column's fit to the blocks of all nodes."""

    B: Array  # (columns, w)
    statistics: Array  # (columns, ...) in the kernel's order
    sums: Array  # (1, ...) likewise
    block_weights: Array  # (L, columns)
    scores: Array  # (L, columns, w) in real form
    node_sums: Array  # (NODE_SUM_COUNT, L)


def fit_factors(
    factors: Array,
    row_counts: Array,
    node_weights: Array,
    prior: Prior,
    reference_variance: float,
    parts: int,
    n_threads: int | None,
    has_rows: bool = False,
) -> PooledFit:
    """Fit each column's b. A block's loss is compared with noise of `reference_variance`.

    If `has_rows`, each factor is the block itself, and single rows may lose their weight.
    """
    fields = pool_factors(
        factors, row_counts, node_weights, *prior, reference_variance, parts, has_rows, n_threads
    )
    return PooledFit(*fields)


def compute_min_eigenvalues(factors: Array, weights: Array, width: int) -> Array:
    """Return the least eigenvalue of each column's Gram matrix, in its first `width` directions.

    `factors` is (L, columns, side, height), and a row adds about 1 to each eigenvalue.
    """
    designs = factors[:, :, :width]
    grams = np.einsum("lc,lcij->cij", weights, designs @ designs.swapaxes(2, 3))
    return np.linalg.eigvalsh(grams)[:, 0]
