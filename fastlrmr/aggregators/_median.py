"""The geometric median: check the input, and choose the coordinates that the kernel works in."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.arrays import to_array
from .._base.labels import check_label_order, get_axis_labels
from .._base.threads import serial_blas, thread_team
from .._kernels.median import centres, span, weiszfeld
from ._layers import Layer, is_tensor

_Array = NDArray[np.float64]

_PARALLEL_ENTRIES = 2**17  # With fewer entries, waking threads costs more than they save.
_ENTRIES_PER_POINT = 16  # A point's square root and divisions cost about this many entries.
_MAX_SPAN_POINTS = 512  # With more points, a Gram matrix costs more than the passes that it saves.
_SERIAL_BLAS_POINTS = 16  # BLAS runs the Gram blocks of so few points on one thread unasked.
_MAX_CENTRINGS = 3  # After so many poor centres, the direct route is the cheaper one.
_MAX_CENTRE_RATIO = 16  # A centre this much farther off than the nearest point costs two digits.
_MAX_EXPONENT = 900  # Leaves room below overflow for differences, lengths and their sums.

_MIN_EXPONENT = -100  # Leaves room above underflow for the differences of close points.


class _Median(NamedTuple):
    shares: _Array
    point: _Array | None  # None where forming it would cost another pass over the points


def geometric_median(points: ArrayLike, weights: ArrayLike | None = None) -> NDArray[Any]:
    """Find the point with the least weighted sum of Euclidean distances to the rows.

    Rows that carry under half of the weight cannot move it far, whatever they hold. It is found
    to rounding error, which points within a relative distance t of one line magnify by 1 / t.

    Parameters
    ----------
    points : array_like of shape (L, d)
        Real or complex points, of any scale. Rows with NaN or Inf are ignored.
    weights : array_like of shape (L,), optional
        Non-negative weights, equal by default.

    Returns
    -------
    ndarray of shape (d,)
        The median, as float64 or complex128. If points on one line tie, it is one of the medians.

    Raises
    ------
    ValueError
        If a shape is wrong, a weight is negative or not finite, an entry is masked, or no usable
        point is left.

    Examples
    --------
    >>> from fastlrmr import geometric_median
    >>> geometric_median([[0, 0], [1, 1], [0, 1]]).round(4)
    array([0.2113, 0.7887])
    >>> geometric_median([[1, 2], [1, 2], [1e300, 0], [float("nan"), 0]])
    array([1., 2.])
    """
    array = to_array("points", points)
    rows = _real_rows(array)
    shares, median = _solve(rows, read_weights(points, weights, len(rows)))
    if median is None:
        with thread_team(rows.size >= _PARALLEL_ENTRIES) as parallel:
            median = span.combine(rows, shares, parallel)
    return median.view(np.complex128) if array.dtype.kind == "c" else median


def median_weights(points: ArrayLike, weights: ArrayLike | None = None) -> _Array:
    """Return the (L,) convex weights w for which ``w @ points`` is `geometric_median`.

    Ignored rows get zero. Leave them out of the product, since zero times NaN is NaN.
    """
    rows = _real_rows(to_array("points", points))
    return _solve(rows, _checked_weights(weights, len(rows))).shares


def median_weights_from_gram(gram: ArrayLike) -> _Array:
    """Return `median_weights` for points given by their (L, L) matrix of inner products.

    A point with a non-finite diagonal entry gets zero. Inner products cannot tell apart points
    that are closer than about 1e-7 of their length.
    """
    gram = np.asarray(to_array("gram", gram).real, dtype=np.float64)
    if gram.ndim != 2 or gram.shape[0] != gram.shape[1]:
        raise ValueError(f"gram must have shape (L, L), but has shape {gram.shape}")
    usable = np.isfinite(gram.diagonal())
    gram = np.ascontiguousarray(gram[np.ix_(usable, usable)])
    if not np.isfinite(gram).all():
        raise ValueError("gram has a non-finite inner product between two finite points")
    _require_a_point(usable)
    shares = np.zeros(len(usable))
    shares[usable] = _solve_directly(span.coordinates(gram), np.ones(len(gram))).shares
    return shares


def _real_rows(points: NDArray[Any]) -> _Array:
    if points.shape[:1] == (0,):
        raise ValueError("there is no point to take the median of")
    if points.ndim != 2 or points.shape[1] == 0:
        raise ValueError(
            f"points must have shape (L, d) with d >= 1, one point a row, but has shape "
            f"{points.shape}; for numbers on a line, use reshape(-1, 1)"
        )
    if points.dtype.kind == "c":
        return np.ascontiguousarray(points, dtype=np.complex128).view(np.float64)
    return np.ascontiguousarray(points, dtype=np.float64)


def read_weights(points: Any, weights: Any, count: int) -> _Array:
    """Return the checked weights of `count` points, whose labels must be in the same order."""
    if weights is not None:
        named_inputs = ("points", points), ("weights", weights)
        check_label_order((name, get_axis_labels(values, 0)) for name, values in named_inputs)
    if is_tensor(weights):
        weights = Layer.read("weights", weights).values
    return _checked_weights(weights, count)


def _checked_weights(weights: ArrayLike | None, count: int) -> _Array:
    if weights is None:
        return np.ones(count)
    weights = to_array("weights", weights)
    if weights.shape != (count,) or weights.dtype.kind == "c":
        raise ValueError(
            f"weights must be real with shape ({count},), one for each point, "
            f"but have dtype {weights.dtype} and shape {weights.shape}"
        )
    weights = np.ascontiguousarray(weights, dtype=np.float64)
    for wrong, fault in (~np.isfinite(weights), "not finite"), (weights < 0, "negative"):
        if wrong.any():
            raise ValueError(f"weights[{wrong.argmax()}] is {fault}: {weights[wrong.argmax()]}")
    if not weights.any():
        raise ValueError("all weights are zero; at least one must be positive")
    # Scaling by a power of two is exact, so ties stay ties.
    return np.ldexp(weights, -math.frexp(weights.max())[1])


def _require_a_point(usable: NDArray[np.bool_]) -> None:
    if not usable.any():
        raise ValueError("there is no finite point with a positive weight to take the median of")


def _solve(points: _Array, weights: _Array) -> _Median:
    """Try the routes from the fastest on, so that clean input pays for no search for NaN."""
    count, dim = points.shape
    if np.count_nonzero(weights) < count:
        return _solve_usable_rows(points, weights)
    if count <= min(dim // 2, _MAX_SPAN_POINTS):
        shares = _shares_in_span(points, weights)
        if shares is not None:
            return _Median(shares, None)
    if not np.isfinite(points).all():
        return _solve_usable_rows(points, weights)
    return _solve_directly(points, weights)


def _solve_usable_rows(points: _Array, weights: _Array) -> _Median:
    usable = np.isfinite(points).all(axis=1) & (weights > 0)
    _require_a_point(usable)
    points, weights = points[usable], weights[usable]
    usable_shares, median = _solve(points, _checked_weights(weights, len(points)))
    shares = np.zeros(len(usable))
    shares[usable] = usable_shares
    return _Median(shares, span.combine(points, usable_shares, False) if median is None else median)


def _shares_in_span(points: _Array, weights: _Array) -> _Array | None:
    """Solve in the L dimensions that the points span, or give None if that would lose digits."""
    centre = centres.central_row(points, weights)
    for _ in range(_MAX_CENTRINGS):
        gram = _centred_gram(points, centre)
        if gram is None:
            return None
        _, shares, distances, flat = _minimise(span.coordinates(gram), weights)
        nearest = int(distances.argmin())
        if distances[centre] <= _MAX_CENTRE_RATIO * distances[nearest]:
            return None if flat else shares
        centre = nearest
    return None


def _centred_gram(points: _Array, centre: int) -> _Array | None:
    # Threads inside BLAS would fight ours, and their number would change the rounding.
    blas = serial_blas() if len(points) > _SERIAL_BLAS_POINTS else nullcontext()
    with blas, thread_team(points.size >= _PARALLEL_ENTRIES) as parallel:
        return span.centred_gram(points, centre, parallel)


def _solve_directly(points: _Array, weights: _Array) -> _Median:
    """Solve in the finite points' own space, scaled exactly into the kernel's range."""
    exponent = math.frexp(max(points.max(), -points.min()))[1]
    if not _MIN_EXPONENT <= exponent <= _MAX_EXPONENT:
        shift = _MAX_EXPONENT - exponent if exponent > 0 else -exponent
        shares, median = _solve_in_range(np.ldexp(points, shift), weights)
        return _Median(shares, np.ldexp(median, -shift))
    return _Median(*_solve_in_range(points, weights))


def _solve_in_range(points: _Array, weights: _Array) -> tuple[_Array, _Array]:
    median, shares, distances, flat = _minimise(points, weights)
    if flat:
        origin = points[distances.argmin()]
        offsets = points - origin
        mirror = _mirror_onto_first_axis(offsets[np.abs(offsets).max(axis=1).argmax()])
        median, shares, distances, _ = _minimise(_reflect(offsets, mirror), weights)
        median = origin + _reflect(median, mirror)
    nearest = distances.argmin()
    return shares, (points[nearest] if distances[nearest] == 0 else median).copy()


def _mirror_onto_first_axis(line: _Array) -> _Array:
    """Return the normal, of length sqrt 2, of the mirror that takes a line to axis 0."""
    normal = line / np.abs(line).max()
    normal[0] += math.copysign(math.sqrt(np.square(normal).sum()), normal[0])
    return normal * math.sqrt(2 / np.square(normal).sum())


def _reflect(points: _Array, normal: _Array) -> _Array:
    # No matmul here: its rounding depends on the number of BLAS threads.
    return points - (points * normal).sum(axis=-1, keepdims=True) * normal


def _minimise(points: _Array, weights: _Array) -> tuple[_Array, _Array, _Array, bool]:
    start = centres.coordinate_median(points, weights)
    work = points.size + _ENTRIES_PER_POINT * len(points)
    with thread_team(work >= _PARALLEL_ENTRIES) as parallel:
        return weiszfeld.minimise(points, weights, start, parallel)
