"""An operator that keeps some entries of each column."""

import numpy as np
from numpy.typing import DTypeLike

from .._base.types import Array
from .._kernels.sweep.scatter import scatter_products


class Sampling:
    """Measures y_k = x_k[masks[k]], for boolean `masks` of shape (q, n).

    A subclass may transform x_k first: override `_apply_transform` and its adjoint.
    """

    interleave = True  # consecutive shares would give each node a band of entries to itself

    def __init__(self, masks: Array, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.row_counts = masks.sum(axis=1)
        sample_counts = masks.sum(axis=0)
        self.shape = q, m, n = len(masks), int(self.row_counts.max()), masks.shape[1]
        self._size = n  # of a transformed column
        self._weights = np.where(
            sample_counts, sample_counts.mean() / np.maximum(sample_counts, 1), 0
        )[:, None]
        # Short columns are padded with entry n, a spare row that holds zeros.
        self._entries = np.full((q, m), n, np.intp)
        self._entries[np.arange(m) < self.row_counts[:, None]] = np.flatnonzero(masks) % n

    def _apply_transform(self, vectors: Array) -> Array:
        return vectors

    def _apply_transform_adjoint(self, coefficients: Array) -> Array:
        return coefficients

    def forward(self, U: Array, columns: Array) -> Array:
        """Return A_k U for each k in `columns`, of shape (c, m, r)."""
        padded = np.zeros((self._size + 1, U.shape[1]), np.result_type(self.dtype, U))
        padded[:-1] = self._apply_transform(U)
        return padded.take(self._entries[columns], axis=0)

    def _scatter(self, residuals: Array, B: Array, columns: Array) -> Array:
        dtype = np.result_type(self.dtype, residuals, B)
        if residuals.shape != (len(columns), self.shape[1]) or B.shape[1:] != (len(columns),):
            raise ValueError(
                f"residuals must be (c, {self.shape[1]}) and B must be (r, c), for c = "
                f"{len(columns)} columns; got {residuals.shape} and {B.shape}"
            )
        total = np.zeros((self._size + 1, len(B)), dtype)
        residuals = np.ascontiguousarray(residuals, dtype)
        rows = np.array(B.T, dtype, order="C")
        scatter_products(total, self._entries[columns], residuals, rows.conj())
        return total[:-1]

    def adjoint(self, residuals: Array, B: Array, columns: Array) -> Array:
        """Return the sum of A_k^H residual_k b_k^H, of shape (n, r)."""
        return self._apply_transform_adjoint(self._scatter(residuals, B, columns))

    def preconditioned_adjoint(self, residuals: Array, B: Array, columns: Array) -> Array:
        """Return `adjoint`, preconditioned for how often each entry is sampled."""
        total = self._scatter(residuals, B, columns)
        total *= self._weights
        return self._apply_transform_adjoint(total)
