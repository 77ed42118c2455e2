"""Standard Gaussian matrices that are computed from a seed whenever they are needed."""

from collections.abc import Iterator
from copy import copy
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from .._base.types import Array, Seed
from .._kernels.blocks.generate import generate_matrices
from .._kernels.blocks.records import ADDRESS, STORED
from .._kernels.sweep.philox import ROW_BITS
from ._random import batches, validate_shape

_X_ENTRIES = 1 << 20  # of X that are formed at a time: little memory, yet much work for threads


class Gaussian:
    """Independent Gaussian entries of variance 1, which take no memory.

    Each entry is a function of the seed and of its position alone. `recover` draws each block
    into the cache as it goes, and returns the same bits as it does for ``np.asarray(A)``.

    ``A[columns, rows]`` is the part of it that NumPy would give, and is a `Gaussian` too. `rows`
    must be a slice. An integer in place of `columns` gives that one matrix as an array.

    Parameters
    ----------
    shape : tuple of int
        (q, m, n).
    seed : int, optional
        The entries are those of `make_problem` with this seed. None draws new ones.
    dtype : dtype
        float64, float32, complex128 or complex64. Both precisions have the same values.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> A, p = lr.operators.Gaussian((60, 40, 50), seed=3), lr.make_problem(50, 60, 2, 40, seed=3)
    >>> np.array_equal(A[:, 10:20], p.A[:, 10:20])
    True
    >>> p.error(lr.recover(A, p.Y, rank=2).X) < 1e-9
    True
    """

    def __init__(
        self, shape: tuple[int, int, int], seed: Seed = 0, *, dtype: DTypeLike = np.float64
    ) -> None:
        q, m, self._n = validate_shape(shape)
        if np.dtype(dtype).char not in "fdFD":
            raise ValueError(
                f"dtype must be float32, float64, complex64 or complex128; got {dtype}"
            )
        self.dtype = np.dtype(np.dtype(dtype).char)
        self._key = int(np.random.default_rng(seed).integers(STORED + 1, 2**63))
        self._columns = np.arange(q, dtype=np.int64)
        self._rows = range(m)

    @property
    def shape(self) -> tuple[int, int, int]:
        """(q, m, n)."""
        return len(self._columns), len(self._rows), self._n

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"Gaussian(shape={self.shape}, dtype={self.dtype})"

    def __getitem__(self, index: Any) -> Any:
        columns, *others = index if isinstance(index, tuple) and index else (index,)
        if isinstance(columns, int | np.integer) and not isinstance(columns, bool):
            return np.asarray(self[[columns]])[0][tuple(others)]
        rows, *entries = others or [slice(None)]
        part = copy(self)
        part._columns = self._columns[columns]
        sliced = all(isinstance(axis, slice) for axis in others) and entries in ([], [slice(None)])
        if not sliced or part._columns.ndim != 1 or columns is Ellipsis:
            raise IndexError(
                f"a Gaussian takes any choice of columns and a slice of rows, as in A[:, 10:20]; "
                f"for the index {index!r}, use np.asarray(A)"
            )
        part._rows = self._rows[cast(slice, rows)]
        return part

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Gaussian is not stored, so it has no array to share")
        A = np.empty(self.shape, self.dtype)
        generate_matrices(
            self._get_addresses(), len(self._rows), np.empty((0, self._n), self.dtype), A
        )
        return A if dtype is None else A.astype(dtype, copy=False)

    def _get_addresses(self) -> Array:
        """Return the first row, the step and the key of each matrix, as the kernels take them."""
        addresses = np.full(
            (len(self), 3), (self._rows.start, self._rows.step, self._key), np.int64
        )
        addresses[:, ADDRESS] += self._columns << ROW_BITS
        return addresses

    def _cast(self, dtype: np.dtype[Any]) -> "Gaussian":
        """Return the same entries in another precision."""
        other = copy(self)
        other.dtype = dtype
        return other

    def _measure(self, U: Array, B: Array, store: Array | None) -> Array:
        """Return the (m, q) measurements of U B, and keep the entries in `store` if it is given."""
        q, m, n = self.shape
        addresses = self._get_addresses()
        Y = np.empty((m, q), self.dtype)
        for batch in batches(q, n, _X_ENTRIES):
            kept = None if store is None else store[batch]
            Y[:, batch] = generate_matrices(addresses[batch], m, B[:, batch].T @ U.T, kept).T
        return Y

    def _generate_panels(self, columns: Array) -> Iterator[tuple[slice, slice, Array]]:
        """Yield the entries of these columns in small panels, with their column and row slices."""
        chosen = self[np.asarray(columns, int)]
        _, m, n = self.shape
        for batch in batches(len(chosen), m * n):
            for rows in batches(m, n):
                yield batch, rows, np.asarray(chosen[batch, rows])

    def forward(self, U: Array, columns: Array) -> Array:
        """Return A_k U for each k in `columns`, of shape (c, m, r)."""
        AU = np.empty((len(columns), self.shape[1], U.shape[1]), np.result_type(self.dtype, U))
        for batch, rows, panels in self._generate_panels(columns):
            AU[batch, rows] = panels @ U
        return AU

    def adjoint(self, residuals: Array, B: Array, columns: Array) -> Array:
        """Return the sum of A_k^H residual_k b_k^H, of shape (n, r)."""
        total = np.zeros((self._n, len(B)), np.result_type(self.dtype, residuals, B))
        for batch, rows, panels in self._generate_panels(columns):
            total += (B[:, batch] @ (residuals[batch, None, rows].conj() @ panels)[:, 0]).conj().T
        return total
