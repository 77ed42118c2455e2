"""Orthonormal bases, at less cost for each call than LAPACK's QR."""

import numpy as np

from .._base.linalg import orthonormal
from .._base.types import Array
from .._kernels.round.subspace import orthonormalize_beside


def orthonormalize_columns(vectors: Array, basis: Array | None = None) -> Array:
    """Return the vectors, made orthonormal to each other and to a basis, even if they depend."""
    basis = vectors[:, :0] if basis is None else basis
    columns = orthonormalize_beside(basis, vectors)
    if columns is None:
        return orthonormal(np.hstack([basis, vectors]))[:, basis.shape[1] :]
    return columns
