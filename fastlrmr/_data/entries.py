"""Check a partly observed matrix, in any of the forms that users hold it in."""

from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse

from .._base.arrays import to_array
from .._base.memory import check_memory
from .._base.sparse import check_sparse_indices
from .._base.types import Array
from .._kernels.entries.sweep import Lines
from .dataset import NotFiniteError
from .stacks import inexact

MAX_UNCONDITIONAL_RANK = 100  # a round costs rank ** 3 for each row, whatever its entry count
MIN_ENTRIES_PER_UNKNOWN = 2  # for a higher rank
_MIN_TABLE_COUNT = 3  # tables of moments and normal equations that a round holds at once


@dataclass(frozen=True)
class Entries:
    """The observed entries of an (n, q) matrix, by column and in double precision."""

    columns: Lines
    n: int
    epsilon: float  # the precision in which they were given

    @property
    def counts(self) -> Array:
        return np.diff(self.columns.starts)

    def select_rows(self, row_mask: Array) -> "Entries":
        """Return a matrix of the same shape, with only the entries in some rows."""
        starts, indices, values = self.columns
        mask = row_mask[indices]
        columns = Lines(np.r_[0, mask.cumsum()][starts], indices[mask], values[mask])
        return replace(self, columns=columns)

    def renumber_rows(self, row_indices: Array, n: int) -> "Entries":
        """Return the entries of a matrix of n rows, with row i moved to row_indices[i]."""
        indices = row_indices.astype(np.uint32)[self.columns.indices]
        return replace(self, columns=self.columns._replace(indices=indices), n=n)

    def divide_lines(self, row_scales: Array, column_scales: Array) -> "Entries":
        """Return the entries over the scales of their rows and of their columns."""
        divisors = column_scales.repeat(self.counts)
        if (row_scales != 1).any():
            divisors *= row_scales[self.columns.indices]
        values = np.divide(self.columns.values, divisors, out=divisors)
        return replace(self, columns=self.columns._replace(values=values))

    def group_rows_by_node(self, bounds: Array) -> Lines:
        """Return the n rows of the first node's columns, then those of the next, and so on."""
        starts, across, values = self.columns
        count = len(bounds) - 1
        index: Any = np.int32 if max(len(values), count * self.n) < 2**31 else np.int64
        offsets = np.arange(count, dtype=index) * self.n
        lines = across.astype(index) + offsets.repeat(np.diff(starts[bounds]))
        shape = count * self.n, len(starts) - 1
        return _create_lines(sparse.csc_array((values, lines, starts.astype(index)), shape).tocsr())


def _create_lines(matrix: Any) -> Lines:
    values = np.ascontiguousarray(matrix.data, float)
    return Lines(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), values)


def _check_matrix(M: Any) -> None:
    if M.ndim != 2 or 0 in M.shape:
        raise ValueError(f"M must be a matrix, (n, q); got shape {M.shape}")
    if M.dtype.kind == "c":
        raise ValueError("M must be real; stack its real part on its imaginary part")


def _check_workspace_size(n: int, q: int, rank: int, node_count: int) -> None:
    table_bytes = 8 * (node_count * n + q) * (rank * (rank + 3) // 2)
    check_memory(
        f"completing a {n} x {q} matrix at rank {rank} on {node_count} node(s)",
        _MIN_TABLE_COUNT * table_bytes,
        "pass the entries as a long table, or lower rank or nodes",
    )


def check_completion_size(entries: Entries, rank: int, node_count: int) -> None:
    """Raise if `rank` is far beyond what the entries determine, or the solve cannot fit."""
    n = entries.n
    q = len(entries.counts)
    entry_count = len(entries.columns.values)
    if rank > min(n, q):  # the options' own check gives the clearer message
        return
    max_rank = max(MAX_UNCONDITIONAL_RANK, entry_count // (MIN_ENTRIES_PER_UNKNOWN * (n + q)))
    if rank > max_rank:
        raise ValueError(
            f"rank must be at most {max_rank} for {entry_count} entries of a {n} x {q} matrix, "
            f"since a rank above {MAX_UNCONDITIONAL_RANK} needs {MIN_ENTRIES_PER_UNKNOWN} * rank * "
            f"(n + q) entries; got {rank}. Lower it, or pass rank='auto'"
        )
    _check_workspace_size(n, q, rank, min(node_count, q))


def _check_sparse_fill_values(frame: Any) -> None:
    """Raise if a sparse column of a DataFrame fills its unstored entries with a number."""
    for index, dtype in enumerate(frame.dtypes):
        if not isinstance(fill_value := getattr(dtype, "fill_value", None), Number | np.bool_):
            continue
        if fill_value == fill_value and frame.iloc[:, index].sparse.density < 1:
            raise ValueError(
                f"column {frame.columns[index]!r} of M is sparse with fill_value={fill_value}, so "
                f"its unstored entries are ambiguous; pass M.sparse.to_coo() if they are "
                f"missing, or M.to_numpy() if they are observed"
            )


def _read_dense(M: Any) -> Any:
    if hasattr(M, "isna") and hasattr(M, "columns"):
        _check_sparse_fill_values(M)
    array = to_array("M", M, masked_as_nan=True)
    _check_matrix(array)
    seen = np.flatnonzero(array == array)
    starts = seen.searchsorted(np.arange(len(array) + 1) * array.shape[1])
    rows, columns = np.divmod(seen, array.shape[1])
    values = array[rows, columns].astype(
        inexact({array.dtype}) if array.dtype.kind == "f" else float
    )
    return sparse.csr_array((values, columns, starts), array.shape).tocsc()


def find_repeated_entry(rows: Array, columns: Array, column_count: int) -> tuple[int, int]:
    """Return the first row and column that are given more than once."""
    keys = np.sort(rows.astype(np.int64) * column_count + columns)
    return divmod(int(keys[1:][keys[1:] == keys[:-1]][0]), column_count)


def _read_sparse(M: Any) -> Any:
    _check_matrix(M)
    if M.format in ("dia", "bsr"):
        raise ValueError(f"a {M.format} matrix pads its entries with zeros; pass COO, CSR or CSC")
    _check_workspace_size(M.shape[0], M.shape[1], rank=1, node_count=1)
    check_sparse_indices("M", M)
    matrix = M.tocsc(copy=True)
    matrix.sum_duplicates()
    if matrix.nnz < M.nnz:
        rows, columns = M.tocoo().coords
        row, column = find_repeated_entry(rows, columns, M.shape[1])
        raise ValueError(
            f"M[{row}, {column}] is given more than once, and SciPy would add the values up; "
            f"keep one of them, or their mean"
        )
    return matrix


def load_entries(M: Any) -> Entries:
    """Return the entries that are not NaN or masked or, of a sparse matrix, that are stored."""
    matrix = _read_sparse(M) if sparse.issparse(M) else _read_dense(M)
    if not matrix.nnz:
        raise ValueError("M has no observed entries")
    if not (finite := np.isfinite(matrix.data)).all():
        index = finite.argmin()
        column = matrix.indptr.searchsorted(index, side="right") - 1
        raise NotFiniteError(
            f"M[{matrix.indices[index]}, {column}] is {matrix.data[index]}; "
            f"every observed entry must be finite"
        )
    return create_entries(matrix)


def create_entries(matrix: Any) -> Entries:
    """Return the stored entries of a valid CSC matrix."""
    dtype = matrix.dtype if matrix.dtype.kind == "f" else np.dtype(float)
    return Entries(_create_lines(matrix), matrix.shape[0], float(np.finfo(inexact({dtype})).eps))
