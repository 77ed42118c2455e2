"""Check A and Y, in any of the forms that users hold them in, and bring them to one form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import to_array, unpack_cells
from .._base.labels import Labels
from .._base.types import Array
from ..operators import Gaussian, Operator, PerColumn
from ..operators._per_column import is_matrix_free
from .alignment import check_shard_labels
from .stacks import Stack, inexact, readable


class NotFiniteError(ValueError):
    """The data is well formed, but holds NaN or Inf."""


@dataclass(frozen=True)
class Dataset:
    """A run of matrices A_k and their measurements y_k."""

    A: list[Stack] | Operator  # an array's rows are contiguous
    y: Array  # every y_k, end to end, in the working precision
    rows: Array  # the m of each matrix
    n: int
    epsilon: float  # the precision in which Y was given or is held, whichever is coarser
    shards: list[int]  # how many of the matrices came from each shard
    ragged: bool  # whether Y came as lists, which decides how positions are spelt
    magnitudes: bool = False  # whether y holds |A_k x_k|
    feature_labels: Labels = None  # of the columns of the A_k

    def describe_matrix(self, matrix: int) -> tuple[str, int]:
        """Return a phrase that names the shard of a matrix, and the matrix's index there."""
        shard = int(np.searchsorted(np.cumsum(self.shards), matrix, side="right"))
        return f" of shard {shard}" * (len(self.shards) > 1), matrix - sum(self.shards[:shard])


def _read_matrices(A: Any) -> tuple[list[Any] | Operator, tuple[int, int, int], Array]:
    """Return A as stacks or an operator, its shape (q, largest m, n) and each m."""
    if isinstance(A, Sequence) and any(map(is_matrix_free, A)):
        A = PerColumn(A)
    if isinstance(A, list | tuple) and A:
        stacks = [to_array(f"A[{k}]", matrix)[None] for k, matrix in enumerate(A)]
        for k, stack in enumerate(stacks):
            if stack.ndim != 3 or stack.shape[2] != stacks[0].shape[2]:
                raise ValueError(
                    f"each A[k] must be (m_k, n), with one n for all; A[{k}] has shape "
                    f"{stack.shape[1:]} and A[0] has {stacks[0].shape[1:]}"
                )
        rows = np.array([stack.shape[1] for stack in stacks])
        return stacks, (len(stacks), int(rows.max()), stacks[0].shape[2]), rows
    if isinstance(A, Gaussian):
        return [A], A.shape, np.full(len(A), A.shape[1])
    if not isinstance(A, np.ndarray) and isinstance(A, Operator):
        return A, A.shape, getattr(A, "row_counts", np.full(A.shape[0], A.shape[1]))
    stack = to_array("A", A)
    if stack.ndim != 3:
        raise ValueError(
            f"A must have shape (q, m, n), one m x n matrix for each column; got {stack.shape}"
        )
    return (
        [stack],
        (len(stack), stack.shape[1], stack.shape[2]),
        np.full(len(stack), stack.shape[1]),
    )


def _build_shape_error(shape: tuple[int, int, int], given: tuple[int, ...]) -> ValueError:
    q, m, n = shape
    advice = {
        (n, q): "",
        (q, n): " If A is (m, n, q), as in MATLAB, pass A.transpose(2, 0, 1).",
        (q, m): " If Y is (q, m), pass Y.T.",
    }
    return ValueError(
        f"A must be (q, m, n) and Y must be (m, q). A is {shape}, so Y should be {(m, q)}, "
        f"but it is {given}.{advice.get(given, '')}"  # type: ignore[arg-type]
    )


def _is_column_list(Y: Any, rows: Array, a_is_array: bool) -> bool:
    """Tell a list of the y_k from an (m, q) array that is spelt as a list of its rows."""
    if not isinstance(Y, list | tuple):
        return False
    lengths = [to_array(f"Y[{k}]", entry).size for k, entry in enumerate(Y)]
    if len(set(lengths)) > 1:
        return True
    if lengths != rows.tolist():
        return False
    # With m = q both readings fit. A list of arrays beside a list of A_k is always the y_k.
    ambiguous_types = (list, tuple, np.ndarray) if a_is_array else (list, tuple)
    if len(Y) == lengths[0] > 1 and isinstance(Y[0], ambiguous_types) and np.ndim(Y[0]) == 1:
        raise ValueError(
            f"m = q = {len(Y)}, so the list Y could hold the y_k or the rows of the (m, q) array; "
            f"pass np.column_stack(Y) if it holds the y_k, or np.array(Y) if it holds the rows"
        )
    return True


def _read_measurements(
    Y: Any, shape: tuple[int, int, int], rows: Array, lists: bool
) -> list[Array]:
    """Return arrays that, flattened, give the y_k end to end."""
    if not lists:
        array = to_array("Y", Y)
        if array.shape != shape[1::-1]:
            raise _build_shape_error(shape, array.shape)
        if rows.min() < shape[1]:
            raise ValueError("the A_k differ in their number of rows, so Y must be a list of y_k")
        return [array.T]
    if len(Y) != len(rows):
        raise ValueError(f"A has {len(rows)} matrices, but Y lists {len(Y)} vectors")
    vectors = [to_array(f"Y[{k}]", y) for k, y in enumerate(Y)]
    for k, (y, m) in enumerate(zip(vectors, rows, strict=True)):
        if y.shape not in ((m,), (m, 1)):
            raise ValueError(f"A[{k}] has {m} rows, so Y[{k}] should be ({m},), not {y.shape}")
    return vectors


def _list_shards(A: Any, Y: Any) -> Sequence[Any]:
    if Y is not None:
        return [(A, Y)]
    if (
        isinstance(A, Sequence)
        and A
        and all(isinstance(s, tuple | list) and len(s) == 2 for s in A)
    ):
        return A
    raise ValueError("Y is missing: pass A and Y, or one list of (A_l, Y_l) shards")


def _describe_entry(data: Dataset, index: int) -> str:
    """Return the name of an entry of y, as the user would index it."""
    ends = np.cumsum(data.rows)
    matrix = int(np.searchsorted(ends, index, side="right"))
    shard, k = data.describe_matrix(matrix)
    i = index - ends[matrix] + data.rows[matrix]
    position = f"[{k}][{i}]" if data.ragged else f"[{i}, {k}]"
    return f"Y{position}{shard}"


def _check_values(data: Dataset) -> None:
    if not (finite := np.isfinite(data.y)).all():
        at = int(finite.argmin())
        raise NotFiniteError(
            f"{_describe_entry(data, at)} is {data.y[at]}; every entry must be finite"
        )
    if data.magnitudes and (signed := data.y.real < 0).any():
        at = int(signed.argmax())
        raise ValueError(
            f"{_describe_entry(data, at)} is {data.y[at].real}, but magnitudes cannot be negative; "
            f"pass abs(Y), or clip noisy ones at 0"
        )


def load(A: Any, Y: Any, is_complex: bool = False, magnitudes: bool = False) -> Dataset:
    """Check the shapes and types of A and Y, and that Y is finite. A is not read."""
    sources = []
    vectors = []
    counts = []
    widths = set()
    ragged = False
    shards = _list_shards(A, Y)
    feature_labels = check_shard_labels(shards)
    for A_l, Y_l in shards:
        matrices = unpack_cells(A_l)
        given = unpack_cells(Y_l)
        source, shape, rows = _read_matrices(matrices)
        if 0 in shape:
            raise ValueError(f"A is empty: its shape (q, m, n) is {shape}")
        is_cell = given is not Y_l
        lists = is_cell or _is_column_list(given, rows, isinstance(matrices, np.ndarray | Gaussian))
        vectors += _read_measurements(given, shape, rows, lists)
        sources.append(source)
        counts.append(rows)
        widths.add(shape[2])
        ragged |= lists
    if len(widths) > 1:
        raise ValueError(f"every shard's A must have the same n; got {sorted(widths)}")
    stacks = [stack for source in sources if isinstance(source, list) for stack in source]
    operators = [source for source in sources if not isinstance(source, list)]
    if operators and len(sources) > 1:
        raise ValueError(
            "shards must hold arrays or parts of a Gaussian; pass any other operator whole, "
            "with `nodes`"
        )

    y_types = {y.dtype for y in vectors}
    if magnitudes and any(kind.kind == "c" for kind in y_types):
        raise ValueError("Y is complex, but magnitudes are real; pass abs(Y)")
    a_types = {np.dtype(source.dtype) for source in stacks + operators}
    working = inexact(a_types | y_types | {np.dtype("F" if is_complex else "f")})
    data = Dataset(
        A=operators[0] if operators else readable(stacks, working),
        y=np.concatenate([y.ravel() for y in vectors], dtype=working),
        rows=np.concatenate(counts),
        n=widths.pop(),
        epsilon=float(np.finfo(inexact(y_types)).eps),
        shards=[len(rows) for rows in counts],
        ragged=ragged,
        magnitudes=magnitudes,
        feature_labels=feature_labels,
    )
    _check_values(data)
    return data
