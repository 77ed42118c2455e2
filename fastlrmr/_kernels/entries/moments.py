"""Tables of moments: each row is a vector of r numbers, then the lower triangle of a matrix."""

from functools import cache
from math import isqrt

import numpy as np

from ..._base.types import Array
from ..sweep.jit import compiled


def get_table_rank(table: Array) -> int:
    return (isqrt(9 + 8 * table.shape[-1]) - 3) // 2


@cache
def get_triangle_indices(rank: int) -> tuple[Array, Array]:
    """Return the row and the column of each packed entry."""
    return np.tril_indices(rank)


@cache
def _get_packed_indices(rank: int) -> Array:
    (i, j), indices = get_triangle_indices(rank), np.empty((rank, rank), int)
    indices[i, j] = indices[j, i] = np.arange(len(i))
    return indices


def unpack_triangles(triangles: Array, rank: int) -> Array:
    return triangles[..., _get_packed_indices(rank)]


def get_diagonals(triangles: Array, rank: int) -> Array:
    return triangles[..., _get_packed_indices(rank).diagonal()]


def create_point_moments(means: Array) -> Array:
    """Return the moments of vectors that have no variance."""
    count, rank = means.shape
    return replace_means(np.zeros((count, rank * (rank + 3) // 2)), np.ascontiguousarray(means))


@compiled()
def replace_means(table: Array, means: Array) -> Array:
    """Return the moments of vectors that have other means, and the same variances."""
    new, rank, one = np.empty_like(table), np.uint64(means.shape[1]), np.uint64(1)
    for row in range(np.uint64(len(table))):
        at = rank
        for i in range(rank):
            new[row, i], old = means[row, i], table[row, i]
            for j in range(i + one):
                covariance = table[row, at + j] - old * table[row, j]
                new[row, at + j] = covariance + means[row, i] * means[row, j]
            at += i + one
    return new


def transform_moments(table: Array, matrix: Array) -> Array:
    """Return the moments of each vector times a matrix, (r, s)."""
    (rank, new), (k, m) = matrix.shape, get_triangle_indices(matrix.shape[1])
    (i, j), operator = get_triangle_indices(rank), np.zeros((table.shape[1], new + len(k)))
    operator[:rank, :new] = matrix
    operator[rank:, new:] = matrix[i][:, k] * matrix[j][:, m]
    operator[rank:, new:] += (i != j)[:, None] * matrix[j][:, k] * matrix[i][:, m]
    return table @ operator


def average_moments(table: Array) -> Array:
    """Return the mean of v v^T above the mean of v, (r + 1, r)."""
    rank, mean = get_table_rank(table), np.full(len(table), 1 / len(table)) @ table
    return np.vstack([unpack_triangles(mean[rank:], rank), mean[:rank]])


@compiled()
def multiply_triangles(triangles: Array, vectors: Array) -> Array:
    """Return each symmetric matrix of (L, n, ...) times its row's vector, of (n, r)."""
    (n, rank), one = vectors.shape, np.uint64(1)
    products = np.zeros((len(triangles), n, rank))
    for node in range(np.uint64(len(triangles))):
        for row in range(np.uint64(n)):
            at = np.uint64(0)
            for i in range(np.uint64(rank)):
                total, own = 0.0, vectors[row, i]
                for j in range(i):
                    total += triangles[node, row, at + j] * vectors[row, j]
                    products[node, row, j] += triangles[node, row, at + j] * own
                products[node, row, i] = total + triangles[node, row, at + i] * own
                at += i + one
    return products


@compiled()
def invert_cholesky_factors(triangles: Array, mask: Array, rank: int) -> Array:
    """Return the inverse of each lower Cholesky factor, (n, r, r), or zeros outside `mask`.

    A matrix that is not positive definite gives zeros from its first such pivot on.
    """
    inverses, factor_row = np.zeros((len(triangles), rank, rank)), np.empty(rank)
    for row in np.flatnonzero(mask):
        inverse = inverses[row]
        for i in range(rank):
            start = i * (i + 1) // 2
            pivot = triangles[row, start + i]
            for j in range(i):
                factor_row[j] = 0.0
                for k in range(j + 1):
                    factor_row[j] += inverse[j, k] * triangles[row, start + k]
                pivot -= factor_row[j] ** 2
            if not pivot > 0:
                break
            inverse[i, i] = 1 / np.sqrt(pivot)
            for j in range(i):
                for k in range(j + 1):
                    inverse[i, k] -= inverse[i, i] * factor_row[j] * inverse[j, k]
    return inverses
