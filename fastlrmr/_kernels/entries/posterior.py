"""Solve many small normal equations under one Gaussian prior."""

from typing import Any, NamedTuple

import numpy as np

from ..._base.types import Array
from ..sweep.jit import compiled, inlined
from .moments import get_table_rank, get_triangle_indices
from .sweep import LINES_PER_TASK, get_line_range, run_lines

_MIN_RIDGE = 1e-14  # of a line's own equations, below which rounding would drown the prior


class _Work(NamedTuple):
    sums: Array
    terms: Array  # the prior's precision times its mean, then that precision, packed
    variances: Array  # (r,) of the prior
    noise: float  # a variance
    entry: float = 0.0


@inlined
def _get_index(i: int, j: int, r: int) -> int:
    return r + max(i, j) * (max(i, j) + 1) // 2 + min(i, j)


@inlined
def _invert_matrices(S: Any, r: int, pivots: Any, size: Any) -> None:
    """Sweep out each pivot, which leaves the solution above minus the inverse.

    The last axis of S runs over the lines, so every loop is a vector one.
    """
    for p in range(r):
        diagonal = S[_get_index(p, p, r)]
        for k in range(size):
            pivots[k] = 1 / diagonal[k] if diagonal[k] > 0 else np.nan
        for i in range(r):
            if i != p:
                left = S[_get_index(i, p, r)]
                for j in range(-1, i + 1):  # -1 stands for the right-hand side
                    if j != p:
                        target, right = (
                            S[i if j < 0 else _get_index(i, j, r)],
                            S[p if j < 0 else _get_index(j, p, r)],
                        )
                        for k in range(size):
                            target[k] -= left[k] * right[k] * pivots[k]
        for i in range(r):
            target = S[p if i == p else _get_index(i, p, r)]
            for k in range(size):
                target[k] *= pivots[k]
        for k in range(size):
            diagonal[k] = -pivots[k]


@compiled()
def _solve_lines(work: Any, out: Any, first_task: int, count: int) -> None:
    (table, prior_dof), sums, terms = out, work.sums, work.terms
    r, width = len(work.variances), len(terms)
    S = np.empty((width, LINES_PER_TASK + 8))  # the padding keeps rows out of one cache set
    noise, pivots = np.empty(LINES_PER_TASK), np.empty(LINES_PER_TASK)
    for task in range(first_task, first_task + count):
        first, last = get_line_range(task, 1, len(sums))
        size = last - first
        for k in range(size):
            level = work.noise
            for j in range(r):
                level = max(
                    level, _MIN_RIDGE * sums[first + k, _get_index(j, j, r)] * work.variances[j]
                )
            noise[k], prior_dof[first + k] = level, 0.0
            for t in range(np.uint64(width)):
                S[t, k] = sums[first + k, t] + level * terms[t]
        _invert_matrices(S, r, pivots, size)
        for i in range(r):
            for j in range(i + 1):
                target, left, right = S[_get_index(i, j, r)], S[i], S[j]
                precision = terms[_get_index(i, j, r)] * (1 if i == j else 2)
                for k in range(size):
                    covariance = -noise[k] * target[k]
                    prior_dof[first + k] += precision * covariance
                    target[k] = covariance + left[k] * right[k]
        for k in range(size):
            for t in range(np.uint64(width)):
                table[first + k, t] = S[t, k]


def compute_posteriors(
    sums: Array, prior: Array, noise: float, n_threads: int | None = None
) -> tuple[Array, Array]:
    """Return each line's posterior moments, and how many of its r numbers the prior decides.

    `prior` is [T, T mean], and `noise` a variance. Equations that are indefinite give NaN.
    """
    rank, T = get_table_rank(sums), prior[:, :-1]
    terms = np.r_[T.T @ prior[:, -1], (T.T @ T)[get_triangle_indices(rank)]]
    work = _Work(
        np.ascontiguousarray(sums), terms, (np.linalg.inv(T) ** 2).sum(axis=1), float(noise)
    )
    out = np.empty(sums.shape), np.empty(len(sums))
    run_lines(_solve_lines, work, out, len(sums), sums.nbytes * rank, n_threads)
    return out


def find_singular_lines(sums: Array, n_threads: int | None = None) -> Array:
    """Tell which lines' equations leave a direction free, if an entry adds about 1 to each."""
    rank = get_table_rank(sums)
    return ~(compute_posteriors(sums, np.eye(rank, rank + 1), _MIN_RIDGE**0.5, n_threads)[1] < 0.5)
