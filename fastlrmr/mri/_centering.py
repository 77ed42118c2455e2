"""Infer from the data where frequency zero is, and whether the masks and the maps agree."""

from itertools import permutations

import numpy as np
from scipy.fft import fftshift, ifftshift

from .._base.types import Array
from ._coils import normalize_maps
from ._peaks import (
    MIN_AXIS_LENGTH,
    MIN_PEAK_RATIO,
    compute_critical_ratio,
    compute_middle_log_ratio,
    get_band_indices,
)
from ._scan import BLUR_RADIUS, IMAGE_AXES, Scan, power

_MAX_UNEXPLAINED_FRACTION = (
    0.1  # true maps leave much less of the blurred coil images' power unexplained
)
_DENSER, _CHANCE = 2, 5  # a dense region has so many times the samples, plus so many deviations


def unshift_scan(scan: Scan) -> Scan:
    """Move the middle of k-space to [0, 0]."""
    return scan.rearrange_frequencies(ifftshift)


def _find_centered_axes(powers: Array, counts: Array) -> list[int]:
    """Return the axes of (n1, n2) on which the mean power is highest there, by an F-test."""
    axes = []
    for axis, other in permutations(IMAGE_AXES):
        sums, is_sampled = powers.sum(other), np.count_nonzero(counts, other)
        ends, middle = (is_sampled[band].sum() for band in get_band_indices(len(is_sampled)))
        height = compute_middle_log_ratio(sums, counts.sum(other))
        if len(is_sampled) >= MIN_AXIS_LENGTH and height > np.log(
            compute_critical_ratio(middle, ends)
        ):
            axes.append(axis)
    return axes


def _has_shifted_masks(scan: Scan) -> bool:
    """Return whether the sampling is dense around the middle of the array, and not [0, 0]."""
    visits, (n1, n2) = scan.visits, scan.visits.shape
    if visits[0, 0] == scan.count or visits[n1 // 2, n2 // 2] < scan.count:
        return False
    corner, middle = (
        visits[rows[:, None], columns].sum()
        for rows, columns in zip(get_band_indices(n1), get_band_indices(n2), strict=True)
    )
    return bool(middle > _DENSER * corner + _CHANCE * middle**0.5)


def _is_image_centered(scan: Scan) -> bool:
    powers = power(scan.blurred_images).sum(axis=0)
    profiles = (powers.sum(axis) for axis in IMAGE_AXES)
    return all(
        compute_middle_log_ratio(sums, np.ones_like(sums)) > np.log(MIN_PEAK_RATIO)
        for sums in profiles
    )


def _describe_centering_fix(scan: Scan) -> str:
    undo = "apply numpy.fft.ifftshift(..., axes=(-2, -1)) to kspace and masks"
    if _is_image_centered(unshift_scan(scan)):
        return (
            f"it seems to be fftshift(fft2(image)), so {undo}; "
            "centered=True would move the body to the corners"
        )
    return f"pass centered=True, or if it is fftshift(fft2(image)) with no other shift, {undo}"


def check_centering(scan: Scan, centered: bool) -> None:
    """Raise unless frequency zero is at [0, 0], in a scan that was unshifted if `centered`."""
    expected, found = ("in the middle", "at index 0")[:: 1 if centered else -1]
    shift = "fftshift" if centered else "ifftshift"
    axes = _find_centered_axes(scan.powers, scan.visits)
    if len(axes) == 2:
        remedy = "leave out centered=True" if centered else _describe_centering_fix(scan)
        raise ValueError(f"kspace has frequency zero {found}, and not {expected}; {remedy}")
    if axes:
        raise ValueError(
            f"kspace has frequency zero {found} of axis {axes[0]}, and not {expected}; apply "
            f"numpy.fft.{shift}(..., axes={axes[0]}) to kspace and masks. Use centered=True if "
            "and only if frequency zero is in the middle of both axes"
        )
    if _has_shifted_masks(scan):
        raise ValueError(
            f"masks seem to have frequency zero {found}, and kspace does not; apply "
            f"numpy.fft.{shift}(masks, axes=(-2, -1)), or change centered if it holds for both"
        )


def check_zeros(nonzero: Array, masks: Array) -> None:
    """Raise if the masks are the pattern of the entries that are not zero, but rearranged."""
    is_sampled = nonzero.any(axis=1)
    if (is_sampled & ~masks).any() and np.count_nonzero(is_sampled) == np.count_nonzero(masks):
        raise ValueError(
            "masks do not mark the entries of kspace that are not zero, though they mark as many; "
            "give them the centering (fftshift or ifftshift) and axis order of kspace, "
            "or leave them out"
        )


def check_maps_fit(scan: Scan, maps: Array) -> None:
    """Raise if the maps fit the coil images poorly, and would fit well in another layout."""
    images, maps = scan.blurred_images, normalize_maps(maps)[0]
    total = power(images).sum()

    def compute_misfit(candidate: Array) -> float:
        return total - power((candidate.conj() * images).sum(axis=0)).sum()

    if compute_misfit(maps) <= _MAX_UNEXPLAINED_FRACTION * total:
        return
    repairs = {
        "numpy.fft.fftshift(coils, axes=(1, 2))": fftshift(maps, IMAGE_AXES),
        "numpy.fft.ifftshift(coils, axes=(1, 2))": ifftshift(maps, IMAGE_AXES),
        "coils.transpose(0, 2, 1)": maps.transpose(0, 2, 1),
        "coils.conj()": maps.conj(),
    }
    misfits = {
        name: compute_misfit(other) for name, other in repairs.items() if other.shape == maps.shape
    }
    best = min(misfits, key=misfits.__getitem__)
    dof_count = (len(maps) - 1) * int(np.minimum(maps.shape[1:], BLUR_RADIUS).prod())
    if compute_critical_ratio(dof_count, dof_count) * misfits[best] < compute_misfit(maps):
        raise ValueError(f"coils do not match the images in kspace, but {best} does; pass that")
