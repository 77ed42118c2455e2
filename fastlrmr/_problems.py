"""Random problems with a known answer."""

import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import csc_array

from ._base.arrays import to_array
from ._base.linalg import align_phases, gaussian, orthonormal
from ._base.memory import check_memory
from ._base.threads import serial_blas
from ._base.types import Array, Seed
from ._base.validation import check_count, check_flag
from ._result import Result
from .operators import Gaussian

_QR_COPY_COUNT = 4  # arrays of the size of U that its orthonormalisation holds at once
_INDEX_BYTES_PER_COLUMN = 32  # a Gaussian's column index, and its three kernel arguments


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Measurements Y of X = U B.

    Attributes
    ----------
    A : ndarray or operators.Gaussian, of shape (q, m, n)
        In a completion it is (q, m), and lists the rows that are seen in each column.
    Y : ndarray of shape (m, q)
    U : ndarray of shape (n, rank)
    B : ndarray of shape (rank, q)
    magnitudes : bool
        Whether Y holds |A_k x_k|.
    completion : bool
        Whether Y holds entries of X, which `M` holds at their indices.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> p = lr.make_problem(n=8, q=5, rank=2, m=6)
    >>> p, p.error(0 * p.X)
    (Problem(n=8, q=5, rank=2, m=6, dtype=float64), 1.0)
    """

    A: Array | Gaussian
    Y: Array
    U: Array
    B: Array
    magnitudes: bool = False
    completion: bool = False

    @property
    def X(self) -> Array:
        """The true (n, q) matrix, formed on each use."""
        return self.U @ self.B

    @property
    def M(self) -> csc_array:
        """The observed entries of a completion, as `complete` takes them, formed on each use."""
        if not self.completion:
            raise AttributeError("only a problem with completion=True has an M; use A and Y")
        m, q = self.Y.shape
        parts = self.Y.T.flatten(), np.asarray(self.A).flatten(), np.arange(q + 1) * m
        return csc_array(parts, shape=(len(self.U), q))

    def error(self, X: ArrayLike | Result) -> float:
        """Return the Frobenius distance of an (n, q) estimate from the true X, relative to it.

        With magnitudes, each column first takes the sign or phase that brings it nearest.
        Given a `Result`, this forms neither matrix.
        """
        if isinstance(X, Result):  # compare them in a basis of both subspaces
            self._check_shape((len(X.U), X.B.shape[1]))
            bases = np.hstack([X.U, self.U])
            R = np.linalg.qr(bases.astype(np.result_type(bases, float))).R
            X, true = R[:, : X.rank] @ X.B, R[:, X.rank :] @ self.B
        else:
            X = to_array("X", X)
            self._check_shape(X.shape)
            true = self.X
        if self.magnitudes:
            X = align_phases(X, true)
        return float(np.linalg.norm(X - true) / np.linalg.norm(true))

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape != (expected := (len(self.U), self.B.shape[1])):
            raise ValueError(f"the estimate must have shape {expected}; got {shape}")

    def __repr__(self) -> str:
        (q, m), dtype = self.A.shape[:2], (self.Y if self.completion else self.A).dtype
        kind = ", magnitudes=True" * self.magnitudes + ", completion=True" * self.completion
        return f"Problem(n={len(self.U)}, q={q}, rank={len(self.B)}, m={m}, dtype={dtype}{kind})"


def make_problem(
    n: int,
    q: int,
    rank: int,
    m: int,
    *,
    noise: float = 0.0,
    condition: float | None = None,
    dtype: DTypeLike = np.float64,
    seed: Seed = 0,
    store: bool | Array = True,
    magnitudes: bool = False,
    completion: bool = False,
) -> Problem:
    """Draw a random subspace, Gaussian coefficients and standard Gaussian matrices A_k.

    Parameters
    ----------
    n, q : int
        X is (n, q).
    rank : int
        Its rank.
    m : int
        The number of measurements of each column.
    noise : float
        The root mean square of Gaussian noise on Y, relative to that of the clean Y.
    condition : float, optional
        Give X this condition number, with singular values that fall geometrically.
    dtype : dtype
        float64, float32, complex128 or complex64.
    seed : int, optional
        None draws a new problem each time.
    store : bool or ndarray
        If False, A is an `operators.Gaussian`, which takes no memory. Every number is the same.
        An array of A's shape and dtype is overwritten and becomes A, which saves an allocation.
    magnitudes : bool
        Keep only the absolute values of Y, after the noise is added.
    completion : bool
        Observe m random entries of each column of a real X, for `complete(problem.M)`.

    Returns
    -------
    Problem
        With A (q, m, n), Y (m, q), and the true U (n, rank), B (rank, q) and X (n, q).

    Raises
    ------
    ValueError
        If an argument is out of range, or the arrays would exceed the machine's memory.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> p = lr.make_problem(n=50, q=40, rank=3, m=20, noise=0.01)
    >>> p.A.shape, p.Y.shape, p.X.shape
    ((40, 20, 50), (20, 40), (50, 40))
    >>> p = lr.make_problem(n=100, q=200, rank=3, m=30, completion=True)
    >>> p.M.nnz, p.error(lr.complete(p.M)) < 1e-8
    (6000, True)
    """
    for name, size in (("n", n), ("q", q), ("m", m)):
        check_count(name, size, 1)
    check_count("rank", rank, 1, min(n, q))
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise must be finite and at least 0; got {noise}")
    if condition is not None and not 1 <= condition < np.inf:
        raise ValueError(f"condition must be finite and at least 1; got {condition}")
    check_flag("magnitudes", magnitudes)
    check_flag("completion", completion)
    allocates_a = not completion and isinstance(store, bool | np.bool_) and bool(store)
    _check_problem_size(int(n), int(q), int(rank), int(m), np.dtype(dtype), allocates_a)
    operator = Gaussian((q, m, n), seed, dtype=dtype)
    if completion:
        check_count("m, the entries seen in a column,", m, 1, n)
        if magnitudes or operator.dtype.kind == "c":
            raise ValueError("completion=True needs a real dtype, and magnitudes=False")
    A = None if completion else _allocate_matrices(operator, store)
    # A child stream: a solve with the same seed must not draw the true U as its random start.
    rng = np.random.default_rng(np.random.default_rng(seed).integers(2**63, size=4))
    with serial_blas():
        U, B = orthonormal(gaussian(rng, (n, rank), dtype)), gaussian(rng, (rank, q), dtype)
        if condition is not None:
            values = np.geomspace(1, 1 / condition, rank)[:, None] * q**0.5
            B = (values * orthonormal(B.T).T).astype(dtype)
        A, Y = _observe(U, B, m, rng) if completion else (A, operator._measure(U, B, A))
        if noise:
            Y += float(noise * np.linalg.norm(Y) / Y.size**0.5) * gaussian(rng, Y.shape, dtype)
    Y = abs(Y) if magnitudes else Y
    return Problem(operator if A is None else A, Y, U, B, bool(magnitudes), bool(completion))


def _check_problem_size(
    n: int, q: int, rank: int, m: int, dtype: np.dtype[Any], allocates_a: bool
) -> None:
    subject = f"a problem with n={n}, q={q}, rank={rank} and m={m}"
    entry_count = _QR_COPY_COUNT * n * rank + rank * q + m * q
    byte_count = entry_count * dtype.itemsize + _INDEX_BYTES_PER_COLUMN * q
    check_memory(subject, byte_count, "lower those sizes")
    if allocates_a:
        a_byte_count = q * m * n * dtype.itemsize
        check_memory(subject, byte_count + a_byte_count, "pass store=False, which keeps no A")


def _allocate_matrices(A: Gaussian, store: bool | Array) -> Array | None:
    """Return the array that is to hold A, if any."""
    if isinstance(store, bool | np.bool_):
        return np.empty(A.shape, A.dtype) if store else None
    fits = isinstance(store, np.ndarray) and (store.shape, store.dtype) == (A.shape, A.dtype)
    if not (fits and store.flags.carray):
        raise ValueError(
            f"store must be True or False, or a writable C-ordered array of shape {A.shape} and "
            f"dtype {A.dtype}; got {reprlib.repr(store)}"
        )
    return store


def _observe(U: Array, B: Array, m: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return m distinct random rows of each column of U B, (q, m), and their entries, (m, q)."""
    rows = np.sort([rng.choice(len(U), m, replace=False, shuffle=False) for _ in B.T])
    Y = np.zeros(rows.shape[::-1], U.dtype)
    for u, b in zip(U.T, B, strict=True):
        Y += u[rows.T] * b
    return rows, Y
