"""Sum over the entries of each line, which is a row or a column of the matrix.

One task owns each line, so no sum depends on the number of threads.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._base.types import Array
from ..sweep.jit import compiled, inlined
from ..sweep.parallel import run_tasks
from .moments import get_table_rank

LINES_PER_TASK = 128


class Lines(NamedTuple):
    """Compressed sparse lines. Line k has the entries from starts[k] to starts[k + 1]."""

    starts: Array  # int64
    indices: Array  # uint32: each entry's index along its line
    values: Array


class _Work(NamedTuple):
    starts: Array
    indices: Array
    values: Array
    table: Array
    own: Array
    rank: int
    entry: float = 0.0


@inlined
def get_line_range(task: int, count: int, total: int) -> tuple[Any, Any]:
    first = task * LINES_PER_TASK
    return np.uint64(first), np.uint64(min(first + count * LINES_PER_TASK, total))


def run_lines(
    kernel: Any, work: Any, out: Any, lines: int, size: int, n_threads: int | None
) -> None:
    run_tasks(kernel, work, out, -(-lines // LINES_PER_TASK), size, n_threads)


@compiled()
def _accumulate_moments(work: Any, out: Any, task: int, count: int) -> None:
    sums, T, at, y = out[0], work.table, work.indices, work.values
    r, width = np.uint64(work.rank), np.uint64(T.shape[1])
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    first, last = get_line_range(task, count, len(sums))
    for k in range(first, last):
        e, end = np.uint64(work.starts[k]), np.uint64(work.starts[k + one])
        while e + four <= end:  # four at a time, since the sums' loads and stores set the pace
            a, b, c, d = at[e], at[e + one], at[e + two], at[e + three]
            ya, yb, yc, yd = y[e], y[e + one], y[e + two], y[e + three]
            for j in range(r):
                sums[k, j] += (ya * T[a, j] + yb * T[b, j]) + (yc * T[c, j] + yd * T[d, j])
            for j in range(r, width):
                sums[k, j] += (T[a, j] + T[b, j]) + (T[c, j] + T[d, j])
            e += four
        for rest in range(e, end):
            a, ya = at[rest], y[rest]
            for j in range(r):
                sums[k, j] += ya * T[a, j]
            for j in range(r, width):
                sums[k, j] += T[a, j]


@compiled()
def _accumulate_products(work: Any, out: Any, task: int, count: int) -> None:
    (sums, squares), T, own, r = out, work.table, work.own, np.uint64(work.rank)
    first, last = get_line_range(task, count, len(sums))
    for k in range(first, last):
        square, own_index = 0.0, k % np.uint64(len(own))
        for e in range(np.uint64(work.starts[k]), np.uint64(work.starts[k + np.uint64(1)])):
            i, value = work.indices[e], 0.0
            for j in range(r + r):
                value += T[i, j] * own[own_index, j]
            for j in range(r):
                sums[k, j] += value * T[i, j]
            square += value * value
        squares[k] = square


def compute_normal_equations(lines: Lines, table: Array, n_threads: int | None) -> Array:
    """Return each line's sums of y v and of v v^T, given the moments of the v across it."""
    sums = np.zeros((len(lines.starts) - 1, table.shape[1]))
    work = _Work(*lines, table, table, get_table_rank(table))
    size = len(lines.values) * table[0].nbytes
    run_lines(_accumulate_moments, work, (sums,), len(sums), size, n_threads)
    return sums


def project_products(
    lines: Lines, pairs: Array, own_pairs: Array, n_threads: int | None
) -> tuple[Array, Array]:
    """Return each line's sums of z v and of z^2, where z is an inner product of two 2 r-vectors.

    One is the row [v, w] of `pairs` across the line. The other is the line's row of `own_pairs`,
    which repeats if there are more lines.
    """
    line_count, rank = len(lines.starts) - 1, pairs.shape[1] // 2
    work = _Work(*lines, np.ascontiguousarray(pairs), np.ascontiguousarray(own_pairs), rank)
    out = np.zeros((line_count, rank)), np.empty(line_count)
    run_lines(
        _accumulate_products, work, out, line_count, 2 * lines.values.nbytes * rank, n_threads
    )
    return out
