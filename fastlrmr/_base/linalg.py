"""Small array helpers that treat real and complex numbers alike."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import lapack, solve_triangular

from .types import Array


def adjoint(matrices: Array) -> Array:
    """Return the conjugate transpose of each matrix."""
    return matrices.swapaxes(-1, -2).conj()


def real_rows(stack: Array) -> Array:
    """Flatten each entry of a stack to one real row, with complex numbers as pairs."""
    flat = np.ascontiguousarray(stack).reshape(len(stack), -1)
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def squared_norms(vectors: Array) -> Array:
    """Return the squared norms along the last axis."""
    return np.einsum("...i,...i->...", vectors, vectors.conj()).real


def align_phases(columns: Array, reference: Array) -> Array:
    """Give each column of (..., d, q) the sign or phase that brings it nearest the reference's."""
    products = np.einsum("...dq,...dq->...q", columns.conj(), reference)
    sizes = abs(products)
    phases = np.divide(products, sizes, out=np.ones_like(products), where=sizes > 1e-300)
    return columns * phases[..., None, :]


def orthonormal(matrices: Array) -> Array:
    """Return the Q of each matrix's QR factorisation, with R's diagonal made positive."""
    Q, R = np.linalg.qr(matrices)
    return np.where(R.diagonal(0, -2, -1).real[..., None, :] < 0, -Q, Q)


def compute_qr(basis: Array) -> tuple[Array, Array]:
    """Return an orthonormal Q and a triangular R with Q R = basis, to each row's own precision."""
    Q = basis
    R = np.eye(basis.shape[1], dtype=basis.dtype)
    for _ in range(3):  # each pass gains a factor of the precision
        if abs(Q).max() < 2 and abs(adjoint(Q) @ Q - np.eye(len(R))).max() < 1e-13:
            break
        step = np.linalg.qr(Q, mode="r")
        Q = solve_triangular(step, Q.T, trans="T").T
        R = step @ R
    return Q, R


def completion(U: Array, rank: int) -> Array:
    """Return as many more orthonormal columns as bring an orthonormal U up to a rank."""
    if rank <= U.shape[1]:
        return U[:, :0]
    return np.linalg.qr(np.hstack([U, np.eye(len(U), rank - U.shape[1])]))[0][:, U.shape[1] :]


def compute_top_eigenpairs(hermitian: Array, count: int) -> tuple[Array, Array]:
    """Return the largest eigenvalues, descending, and their eigenvectors as columns."""
    size = len(hermitian)
    solve = lapack.zheevr if hermitian.dtype.kind == "c" else lapack.dsyevr
    values, vectors, found, _, failed = solve(
        hermitian, range="I", il=size - count + 1, iu=size, lwork=64 * size
    )
    if failed or found != count:  # LAPACK's search for a subset can fail on repeated eigenvalues
        values, vectors = (part[..., -count:] for part in np.linalg.eigh(hermitian))
    return values[:count][::-1], vectors[:, :count][:, ::-1]


def upper_median(values: Array) -> Any:
    """Return the median along axis 0. Unlike a midpoint, it is a value that some node sent."""
    ordered = values.copy()
    ordered.sort(axis=0)
    return ordered[len(values) // 2]


def compute_positive_median(values: Array) -> Array:
    """Return the median of the positive values along the last axis, or 0 if there are none."""
    count = np.count_nonzero(values, axis=-1)
    width = values.shape[-1]
    return np.take_along_axis(np.sort(values), (width - 1 - count // 2)[..., None], -1)[..., 0]


def gaussian(rng: np.random.Generator, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Draw entries of unit variance, real or complex."""
    real = np.empty(0, dtype).real.dtype
    if np.dtype(dtype).kind != "c":
        return rng.standard_normal(shape, dtype=real)
    pairs = rng.standard_normal((*shape, 2), dtype=real)
    pairs *= 0.5**0.5
    return pairs.view(dtype)[..., 0]
