"""Compare subspaces and take their median: check the input, and make it orthonormal."""

from typing import Literal

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from .._base.arrays import convert_to_double
from .._base.labels import check_label_order, get_axis_labels
from .._base.linalg import adjoint
from .._base.threads import serial_blas
from .._base.types import Array
from .._base.validation import check_choice, check_finite
from ..aggregators._bases import compute_consensus_basis, compute_largest_sines, select_median_basis

_MAX_ONE_PASS_CONDITION, _MAX_TWO_PASS_CONDITION = (
    2.0,
    1e8,
)  # the worst conditions that so many Cholesky QR passes repair
_ORTHONORMALITY_TOLERANCE = 1e-14  # a Gram matrix this near the identity needs no pass


def subspace_distance(U: ArrayLike, V: ArrayLike) -> float:
    """Return the sine of the largest principal angle between the columns' spans.

    It is accurate down to 1e-15. With different ranks, it is how far the smaller subspace lies
    outside the larger, so it is 0 if one contains the other.

    Parameters
    ----------
    U : array_like of shape (n, r) or (n,)
    V : array_like of shape (n, s) or (n,)
        Real or complex. The columns need not be orthonormal or independent.

    Returns
    -------
    float
        From 0 to 1.

    Raises
    ------
    ValueError
        If the shapes disagree, or a matrix is zero or not finite.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> round(lr.subspace_distance([1, 0], [4, 3]), 12)
    0.6
    >>> f"{lr.subspace_distance([[1, 0], [0, 1], [0, 0]], [1, 0, 1e-15]):.1e}"
    '1.0e-15'
    """
    check_label_order([("U", get_axis_labels(U, 0)), ("V", get_axis_labels(V, 0))])
    U, V = _validate_columns("U", U), _validate_columns("V", V)
    if len(U) != len(V):
        raise ValueError(
            f"U and V must have the same number of rows, with one vector in each column; "
            f"got shapes {U.shape} and {V.shape}"
        )
    with np.errstate(all="ignore"):  # a Gram matrix that overflows is noticed, and not used
        U, V = _compute_basis("U", U), _compute_basis("V", V)
    return float(
        compute_largest_sines(U, V) if U.shape[1] >= V.shape[1] else compute_largest_sines(V, U)
    )


def subspace_median(
    bases: ArrayLike, *, rule: Literal["agreeing", "nearest"] = "agreeing"
) -> Array:
    """Find the subspace that most of the bases agree on, whatever the others hold.

    Parameters
    ----------
    bases : array_like of shape (L, n, r)
        Real or complex, of any scale, and not necessarily orthonormal. A basis with NaN or Inf is
        ignored.
    rule : {"agreeing", "nearest"}
        "agreeing" drops the outliers and averages the projectors of the rest, so their errors
        partly cancel. "nearest" is the published Subspace-Median: the one basis whose projector is
        nearest the geometric median of them all.

    Returns
    -------
    ndarray of shape (n, r)
        An orthonormal basis, as float64 or complex128.

    Raises
    ------
    ValueError
        If the shape is wrong, or no basis is finite.

    References
    ----------
    Singh and Vaswani, "Byzantine-resilient federated PCA and low rank column-wise sensing",
    arXiv:2309.14512, gives Subspace-Median.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> plane = np.eye(5, 2)
    >>> U = lr.subspace_median([plane, 3 * plane[:, ::-1], 1e300 * plane[::-1]])
    >>> U.shape, lr.subspace_distance(U, plane) < 1e-15
    ((5, 2), True)
    """
    check_choice("rule", rule, ("agreeing", "nearest"))
    stack = convert_to_double("bases", bases)
    if stack.ndim != 3 or not stack.size or stack.shape[1] < stack.shape[2]:
        raise ValueError(f"bases must have shape (L, n, r) with n >= r >= 1; got {stack.shape}")
    stack = _rescale_columns(stack[np.isfinite(stack).all(axis=(1, 2))])
    if not len(stack):
        raise ValueError("there is no finite basis to take the median of")
    with serial_blas():
        if rule == "nearest":
            return select_median_basis(stack)[0]
        return compute_consensus_basis(stack, np.ones(len(stack)))[0]


def _validate_columns(name: str, values: ArrayLike) -> Array:
    matrix = convert_to_double(name, values)
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise ValueError(f"{name} must have shape (n, r) or (n,), not empty; got {matrix.shape}")
    return matrix.reshape(len(matrix), -1)


def _rescale_columns(matrices: Array) -> Array:
    """Scale each column exactly, so that its largest real or imaginary part is about 1."""
    sizes = np.maximum(abs(matrices.real), abs(matrices.imag)).max(axis=-2, keepdims=True)
    return matrices * np.ldexp(1.0, np.minimum(-np.frexp(sizes)[1], 1023))


def _compute_basis(name: str, matrix: Array) -> Array:
    """Return an orthonormal basis of the columns."""
    if matrix.shape[1] <= len(matrix) and (basis := _compute_basis_by_cholesky(matrix)) is not None:
        return basis
    check_finite(name, matrix)
    if not matrix.any():
        raise ValueError(f"{name} is zero, so it spans no subspace")
    return scipy.linalg.orth(_rescale_columns(matrix))


def _compute_basis_by_cholesky(matrix: Array) -> Array | None:
    """Orthonormalise quickly, from the Gram matrix, or give None if that would lose digits."""
    factorise, invert = scipy.linalg.get_lapack_funcs(("potrf", "trtri"), dtype=matrix.dtype)
    count = matrix.shape[1]
    for _ in range(2):
        gram = adjoint(matrix) @ matrix
        size = sum(gram.diagonal().real.tolist())
        if (
            abs(size / count - 1) < _ORTHONORMALITY_TOLERANCE
            and abs(gram - np.eye(count)).max() < _ORTHONORMALITY_TOLERANCE
        ):
            break
        factor, failed = factorise(gram)
        inverse = invert(factor)[0]
        # This is 1 for orthogonal columns of one length, and about the squared condition number.
        condition = size * float(np.vdot(inverse, inverse).real) / count**2
        if failed or not (size > 1e-200 and condition < _MAX_TWO_PASS_CONDITION):
            return None
        matrix = matrix @ inverse
        if condition < _MAX_ONE_PASS_CONDITION:
            break
    return matrix
