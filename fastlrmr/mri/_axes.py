"""Infer from the data which axes are k-space, by their peak, and which is time."""

import numpy as np

from .._base.types import Array
from ._peaks import (
    MIN_AXIS_LENGTH,
    MIN_PEAK_RATIO,
    compute_critical_ratio,
    compute_middle_log_ratio,
    compute_peak_height,
    get_band_indices,
)

_MIN_COIL_DIVERSITY = 0.2  # coils see different parts of the body, so they differ by more than this
_MIN_FRAME_SIMILARITY = 0.95  # a cosine; that of independent Rayleigh magnitudes is pi / 4
_MAX_CONTRAST_RATIO = 16**2  # in power, among frames or coils; a higher peak is one of k-space

Profile = tuple[Array, Array]  # along one axis: the sums of the powers, and the samples in each


class AxisOrderError(ValueError):
    """`kspace.transpose(order)` has its axes as they should be."""

    def __init__(self, message: str, order: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.order = order


def _compute_marginals(values: Array) -> list[Array]:
    """Return, for each axis, the sums over all the others."""
    slices = values.reshape(-1, *values.shape[-2:])
    by_slice, by_frequency = slices.sum(axis=(1, 2)).reshape(values.shape[:-2]), slices.sum(axis=0)
    leading = [by_slice] if by_slice.ndim == 1 else [by_slice.sum(axis=1), by_slice.sum(axis=0)]
    return [*leading, by_frequency.sum(axis=1), by_frequency.sum(axis=0)]


def _has_similar_slices(powers: Array, axis: int) -> bool:
    """Test whether adjacent slices along `axis` are nearly multiples, as frames are."""
    slices = np.sqrt(np.moveaxis(powers, axis, 0).reshape(powers.shape[axis], -1))
    norms = np.linalg.norm(slices, axis=1)
    products = norms[1:] * norms[:-1]
    cosines = np.sum(slices[1:] * slices[:-1], axis=1)[products > 0] / products[products > 0]
    return bool(cosines.size and np.median(cosines) > _MIN_FRAME_SIMILARITY)


def _is_flatter(profile: Profile, lines: int, height: float, peaks_in_time: bool) -> bool:
    """Test whether an axis of the grid, which has so many `lines`, lacks a peak of that height."""
    n = len(profile[0])
    if n < 2 * MIN_AXIS_LENGTH and height > np.log(_MAX_CONTRAST_RATIO):
        return True
    if n < MIN_AXIS_LENGTH // 2:  # so few pixels may be flat in any image
        return not peaks_in_time
    one_sided = (
        n >= MIN_AXIS_LENGTH and profile[1].all() and not compute_peak_height(*profile)
    )  # as in fading
    own = 0.0 if one_sided else abs(compute_middle_log_ratio(*profile))
    if n < 2 * MIN_AXIS_LENGTH and own > np.log(
        MIN_PEAK_RATIO
    ):  # a coarse grid cuts off the peak's foot
        return False
    dof_count = (
        2 * lines * len(get_band_indices(n)[0])
    )  # frames and coils repeat one image, so they add none
    return bool(height - own > np.log(compute_critical_ratio(dof_count, dof_count)))


def _move_kspace_axes_last(sizes: Array) -> list[int]:
    """Return the axes with the two that peak most at the end, unless the grid may peak as much."""
    counts = _compute_marginals((sizes > 0).astype(np.float32))
    profiles = list(zip(_compute_marginals(np.square(sizes, out=sizes)), counts, strict=True))
    peaks, axes = [compute_peak_height(*profile) for profile in profiles], list(range(sizes.ndim))
    *others, weaker, stronger = np.argsort(peaks, kind="stable").tolist()
    flat = peaks[others[-1]]  # contrast that comes and goes may give time a modest peak
    stands_out = flat < 2 * np.log(MIN_PEAK_RATIO) and peaks[weaker] - flat > np.log(MIN_PEAK_RATIO)
    if not stands_out or min(weaker, stronger) >= sizes.ndim - 2:
        return axes
    peaks_in_time = 0 in (weaker, stronger) and _has_similar_slices(sizes, 0)
    grid = zip(axes[-2:], sizes.shape[:-3:-1], strict=True)
    is_refuted = any(
        _is_flatter(profiles[axis], line_count, peaks[weaker], peaks_in_time)
        for axis, line_count in grid
        if axis in others
    )
    return sorted(others) + sorted([weaker, stronger]) if is_refuted else axes


def _compute_diversity(samples: Array, axis: int) -> float:
    """Return the fraction of the power outside the first principal component of the slices."""
    slices = np.moveaxis(samples, axis, 0).reshape(samples.shape[axis], -1)
    values = np.linalg.eigvalsh(slices @ slices.conj().T)
    return float(1 - values[-1] / values.sum())


def _has_coils_first(samples: Array) -> bool:
    """Return whether 4-D samples are (coils, frames, n1, n2)."""
    is_sampled = (samples != 0)[:, samples.any(axis=(0, 2, 3))]  # a dead coil is no change
    first, second = (np.diff(is_sampled, axis=axis).sum() / is_sampled.sum() for axis in (0, 1))
    if first or second:  # the sampling changes with time, and never with the coil
        return bool(second > 0.5 / len(is_sampled[0]) and first < second / MIN_PEAK_RATIO**2)
    if len(samples) >= len(samples[0]):
        return False
    return _compute_diversity(samples, 0) > max(
        MIN_PEAK_RATIO * _compute_diversity(samples, 1), _MIN_COIL_DIVERSITY
    )


def _infer_axis_order(kspace: Array, sizes: Array, frames_known: bool) -> tuple[int, ...]:
    largest = sizes.max()
    order = _move_kspace_axes_last(np.divide(sizes, largest, np.empty(sizes.shape, np.float32)))
    is_order_known = frames_known and order == sorted(order)
    if kspace.ndim == 4 and not is_order_known:
        samples = np.where(sizes > 0, kspace, 0) / largest
        if _has_coils_first(samples.transpose(order)):
            order[:2] = order[1::-1]
    return tuple(order)


def check_axis_order(samples: Array, sizes: Array, frames_known: bool) -> None:
    """Raise if the samples show another order of the axes.

    `sizes` are their magnitudes, or zero where nothing finite was measured.
    `frames_known` says that the shape of the masks already tells time from coils.
    """
    if not sizes.any():
        return
    order = _infer_axis_order(samples, sizes, frames_known)
    if order == tuple(range(samples.ndim)):
        return
    cause = f"its power peaks along axes {order[-2]} and {order[-1]}, so those are k-space"
    if order[-2:] == (samples.ndim - 2, samples.ndim - 1):
        cause = "axis 1 changes as frames do, and axis 0 as coils do"
    expected = "(frames, coils, n1, n2)" if samples.ndim == 4 else "(frames, n1, n2)"
    raise AxisOrderError(
        f"kspace of shape {samples.shape} has its axes in another order than {expected}: {cause}; "
        f"pass kspace.transpose{order}, with masks as (frames, n1, n2) and maps as (coils, n1, n2)",
        order,
    )
