"""What the solver needs of a measurement operator, and a check that one is consistent."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from .._base.linalg import gaussian
from .._base.types import Array, Seed


@runtime_checkable
class Operator(Protocol):
    """Applies each A_k, and its adjoint, without being stored as an array.

    Pass one to `recover` in place of A. If the columns differ in their number of measurements,
    m is the largest, each column's own come first and the rest are zero, and Y is a list.
    Only the two attributes and the two methods are required; the Notes list the optional ones.

    Attributes
    ----------
    shape : tuple of int
        (q, m, n), as for a dense A.
    dtype : numpy.dtype
        The type of the entries of A_k.

    Notes
    -----
    row_counts : ndarray of shape (q,)
        Each column's number of measurements, if they differ.
    interleave : bool
        Whether a row split deals the rows out at random, in place of consecutive shares. If it is
        absent or None, that happens when the rows' order would hide part of X from a node.
    preconditioned_adjoint(residuals, B, columns)
        `adjoint`, multiplied by about the inverse of the mean A_k^H A_k, scaled to a mean
        eigenvalue of 1. Steps use it, in place of a dense estimate of that inverse.

    Examples
    --------
    >>> import numpy as np
    >>> from fastlrmr.operators import check_adjoint
    >>> class Dense:
    ...     def __init__(self, A):
    ...         self.A, self.shape, self.dtype = A, A.shape, A.dtype
    ...     def forward(self, U, columns):
    ...         return self.A[columns] @ U
    ...     def adjoint(self, residuals, B, columns):
    ...         return np.einsum("kmn,km,rk->nr", self.A[columns], residuals, B)
    >>> check_adjoint(Dense(np.ones((5, 4, 3))))
    """

    @property
    def shape(self) -> tuple[int, int, int]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def forward(self, U: Array, columns: Array) -> Array:
        """Return A_k U for each k in `columns`: (c, m, r), from U (n, r) and indices (c,)."""

    def adjoint(self, residuals: Array, B: Array, columns: Array) -> Array:
        """Return the sum of A_k^H residual_k b_k^H: (n, r), from residuals (c, m) and B (r, c)."""


def check_adjoint(operator: Operator, *, seed: Seed = 0) -> None:
    """Raise a `ValueError` unless `operator.adjoint` is the adjoint of `operator.forward`.

    Parameters
    ----------
    operator : Operator
        Of shape (q, m, n). It is tried on random input, for half of its columns out of order.
    seed : int, optional
        Seeds that input.

    Examples
    --------
    >>> import numpy as np
    >>> from fastlrmr.operators import PerColumn, check_adjoint
    >>> check_adjoint(PerColumn([np.eye(3), np.ones((2, 3))]))
    """
    rng = np.random.default_rng(seed)
    q, m, n = operator.shape
    r = 2
    columns = rng.permutation(q)[: (q + 1) // 2]
    c = len(columns)
    dtype = np.result_type(operator.dtype, np.float32)
    U, B, residuals = (gaussian(rng, shape, dtype) for shape in ((n, r), (r, c), (c, m)))
    forward = operator.forward(U, columns)
    back_projections = operator.adjoint(residuals, B, columns)
    for name, array, shape in (
        ("forward", forward, (c, m, r)),
        ("adjoint", back_projections, (n, r)),
    ):
        if np.shape(array) != shape:
            raise ValueError(f"{name} returned shape {np.shape(array)}, and {shape} was expected")
    measured = np.einsum("kmr,rk->km", forward, B)
    left = np.vdot(residuals, measured)
    right = np.vdot(back_projections, U)
    if not abs(left - right) <= np.finfo(dtype).eps ** 0.5 * np.linalg.norm(measured):
        raise ValueError(
            f"adjoint does not match forward: <residuals, A U B> is {left:.6g}, but "
            f"<adjoint(residuals, B), U> is {right:.6g}; check conjugates and scale factors"
        )
