"""An operator made of one matrix-like object for each column."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base.arrays import to_array
from .._base.labels import check_label_order, get_axis_labels
from .._base.sparse import check_sparse_indices
from .._base.types import Array

_BATCH_SIZE = 16  # back-projections that are held, to be summed by one matrix product


def is_matrix_free(matrix: Any) -> bool:
    """Tell a linear operator or a sparse matrix from what should be read as an array."""
    return hasattr(matrix, "rmatvec") or hasattr(matrix, "tocsr")


class PerColumn:
    """Adapts a SciPy `LinearOperator`, a sparse matrix or a PyLops operator for each column.

    `recover` applies it by itself to a list of such objects.

    Parameters
    ----------
    matrices : sequence of q objects, each of shape (m_k, n)
        Arrays, sparse matrices, or operators with `@` and `rmatvec`. With complex data, an
        operator must be linear over the complex numbers, so PyLops's `clinear` must be true.
    interleave : bool, optional
        Whether a row split deals the rows out at random, in place of consecutive shares. By
        default it does if the rows are in an order that would hide part of X from a node.

    Attributes
    ----------
    shape : tuple of int
        (q, m, n), where m is the largest m_k.
    row_counts : ndarray of shape (q,)
        Each m_k.

    Examples
    --------
    >>> import scipy.sparse
    >>> from fastlrmr.operators import PerColumn
    >>> PerColumn([scipy.sparse.eye(4, 9), scipy.sparse.eye(6, 9)]).shape
    (2, 6, 9)
    """

    def __init__(self, matrices: Sequence[Any], *, interleave: bool | None = None) -> None:
        for k, matrix in enumerate(matrices):
            check_sparse_indices(f"A[{k}]", matrix)
        check_label_order(
            (f"the columns of A[{k}]", get_axis_labels(matrix, 1))
            for k, matrix in enumerate(matrices)
        )
        matrices = [
            matrix if is_matrix_free(matrix) else to_array(f"A[{k}]", matrix)
            for k, matrix in enumerate(matrices)
        ]
        widths = {matrix.shape[1] for matrix in matrices}
        if len(widths) != 1:
            raise ValueError(f"every A_k must have the same n columns; got {sorted(widths)}")
        self._matrices = matrices
        self.interleave = interleave
        # Transposing a sparse matrix copies nothing, but takes longer than a product with it.
        self._transposes: list[Any] = [None if hasattr(a, "rmatvec") else a.T for a in matrices]
        self.row_counts = np.array([matrix.shape[0] for matrix in matrices])
        self.shape = (len(matrices), int(self.row_counts.max()), int(widths.pop()))
        self.dtype = np.result_type(*{np.dtype(matrix.dtype) for matrix in matrices})

    def _apply(self, k: int, product: Callable[[Array], Array], operand: Array) -> Array:
        """Call a method of operator k. A real one may drop imaginary parts, so it is given none."""
        if operand.dtype.kind != "c":
            return product(operand)
        if not getattr(self._matrices[k], "clinear", True):
            raise ValueError(
                f"A[{k}] has clinear=False: it is linear only over the real numbers, but the data "
                f"is complex; pass a real operator and a real y_k that stack the real and "
                f"imaginary parts"
            )
        if np.dtype(self._matrices[k].dtype).kind == "c":
            return product(operand)
        return product(operand.real.copy()) + 1j * product(operand.imag.copy())

    def _project(self, k: int, U: Array) -> Array:
        matrix = self._matrices[k]
        if hasattr(matrix, "rmatvec"):
            # PyLops's `@` takes a U that has the shape of its `dims` for one vector.
            return self._apply(k, getattr(matrix, "matmat", None) or matrix.__matmul__, U)
        return matrix @ U

    def _apply_column_adjoint(self, k: int, residual: Array) -> Array:
        matrix = self._matrices[k]
        if hasattr(matrix, "rmatvec"):
            return np.ravel(self._apply(k, matrix.rmatvec, residual))
        return np.ravel(self._transposes[k] @ residual.conj()).conj()

    def forward(self, U: Array, columns: Array) -> Array:
        """Return A_k U for each k in `columns`, of shape (c, m, r)."""
        AU = np.zeros((len(columns), self.shape[1], U.shape[1]), np.result_type(self.dtype, U))
        for product, k in zip(AU, columns, strict=True):
            product[: self.row_counts[k]] = self._project(k, U)
        return AU

    def adjoint(self, residuals: Array, B: Array, columns: Array) -> Array:
        """Return the sum of A_k^H residual_k b_k^H, of shape (n, r)."""
        total = np.zeros((self.shape[2], len(B)), np.result_type(self.dtype, residuals, B))
        for first in range(0, len(columns), _BATCH_SIZE):
            batch = slice(first, first + _BATCH_SIZE)
            pairs = zip(columns[batch], residuals[batch], strict=True)
            back_projections = [
                self._apply_column_adjoint(k, residual[: self.row_counts[k]])
                for k, residual in pairs
            ]
            total += np.transpose(back_projections) @ B[:, batch].conj().T
        return total
