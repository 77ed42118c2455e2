"""Sum over the entries of some lines, as functions of their residuals.

An entry's squared residual s is weighted by the precisions of its row and its column. Beyond a
limit, its loss is limit (1 + log(s / limit)), so its weight in the normal equations is limit / s.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._base.types import Array
from ..sweep.jit import compiled, inlined
from .moments import get_table_rank
from .sweep import Lines, get_line_range, run_lines


class LineModel(NamedTuple):
    """Both factors, as some lines see them. The own arrays repeat if there are more lines."""

    table: Array  # the moments of the vectors across the lines
    precisions: Array  # one for each of those
    own_means: Array  # (lines, r)
    own_precisions: Array


class LineLosses(NamedTuple):
    clipped: Array  # the sum of min(s, limit)
    log_excess: Array  # the sum of log(s / limit) over the outliers
    outlier_counts: Array


class _Work(NamedTuple):
    starts: Array
    indices: Array
    values: Array
    table: Array
    precisions: Array
    own_means: Array
    own_precisions: Array
    selection: Array
    limits: Array  # for each selected line
    entry: float = 0.0


@inlined
def _compute_residual(value: float, table: Any, index: Any, means: Any, own_index: Any) -> float:
    for j in range(np.uint64(means.shape[1])):
        value -= table[index, j] * means[own_index, j]
    return value


@compiled()
def _accumulate_losses(work: Any, out: Any, task: int, count: int) -> None:
    clipped, log_excess, outlier_counts = out
    starts, indices, values, table, precisions, means = work[:6]
    first, last = get_line_range(task, count, len(clipped))
    for k in range(first, last):
        line = work.selection[k]
        own_index = np.uint64(line % len(means))
        own_precision = work.own_precisions[own_index]
        limit = work.limits[k]
        loss = 0.0
        for e in range(np.uint64(starts[line]), np.uint64(starts[line + 1])):
            residual = _compute_residual(values[e], table, indices[e], means, own_index)
            square = residual * residual * (precisions[indices[e]] * own_precision)
            if square > limit:
                log_excess[k] += np.log(min(square / limit, 1e300))
                outlier_counts[k] += 1
                square = limit
            loss += square
        clipped[k] = loss


@compiled()
def _accumulate_weighted_moments(work: Any, out: Any, task: int, count: int) -> None:
    sums = out[0]
    starts, indices, values, table, precisions, means = work[:6]
    rank = np.uint64(means.shape[1])
    width = np.uint64(table.shape[1])
    first, last = get_line_range(task, count, len(sums))
    for k in range(first, last):
        line = work.selection[k]
        own_index = np.uint64(line % len(means))
        own_precision = work.own_precisions[own_index]
        limit = work.limits[k]
        for e in range(np.uint64(starts[line]), np.uint64(starts[line + 1])):
            i = indices[e]
            residual = _compute_residual(values[e], table, i, means, own_index)
            weight = precisions[i] * own_precision
            if weight * residual * residual > limit:
                weight = limit / (residual * residual)
            weighted_value = weight * values[e]
            for j in range(rank):
                sums[k, j] += weighted_value * table[i, j]
            for j in range(rank, width):
                sums[k, j] += weight * table[i, j]


def _create_work(lines: Lines, model: LineModel, selection: Array, limits: Array | float) -> _Work:
    arrays = map(np.ascontiguousarray, model)
    return _Work(*lines, *arrays, selection, np.full(len(selection), limits))  # type: ignore[arg-type,call-arg]


def compute_line_losses(
    lines: Lines, model: LineModel, selection: Array, limit: float, n_threads: int | None
) -> LineLosses:
    """Return the losses of the lines whose indices are in `selection`."""
    out = tuple(np.zeros((3, len(selection))))
    work = _create_work(lines, model, selection, limit)
    size = lines.values.nbytes * get_table_rank(model.table)
    run_lines(_accumulate_losses, work, out, len(selection), size, n_threads)
    return LineLosses(*out)


def compute_weighted_equations(
    lines: Lines, model: LineModel, selection: Array, limits: Array | float, n_threads: int | None
) -> Array:
    """Return the selected lines' weighted sums of y v and of v v^T."""
    sums = np.zeros((len(selection), model.table.shape[1]))
    work = _create_work(lines, model, selection, limits)
    size = len(lines.values) * model.table[0].nbytes
    run_lines(_accumulate_weighted_moments, work, (sums,), len(sums), size, n_threads)
    return sums
