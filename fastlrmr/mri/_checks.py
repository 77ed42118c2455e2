"""Check a scan's arrays, and bring them to the layout of `Scan`."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import ifftshift

from .._base.arrays import to_array
from .._base.types import Array
from .._base.validation import check_flag
from ..operators._masked_fourier import check_coils, check_masks
from ._axes import check_axis_order
from ._centering import check_centering, check_maps_fit, check_zeros, unshift_scan
from ._domain import check_domain
from ._padding import exclude_zero_padding
from ._scan import IMAGE_AXES, Scan


def _convert_kspace(values: ArrayLike) -> Array:
    kspace = to_array("kspace", values, masked_as_nan=True)  # what was not sampled may be masked
    if kspace.dtype.kind in "fiu" and kspace.ndim > 2 and 2 in kspace.shape:
        raise ValueError(
            f"kspace of shape {kspace.shape} is real and has an axis of length 2, which may hold "
            "real and imaginary parts; combine those into one complex array, or else pass "
            "kspace.astype(complex)"
        )
    if kspace.ndim not in (3, 4) or not kspace.size:
        raise ValueError(
            "kspace must be (frames, coils, n1, n2), or (frames, n1, n2) for one coil; "
            f"got {kspace.shape}"
        )
    if kspace.dtype == bool:
        raise ValueError("kspace must hold numbers, but it is boolean; the masks come second")
    single = kspace.dtype.kind in "fc" and np.finfo(kspace.dtype).bits <= 32
    return kspace.astype(np.complex64 if single else complex, order="C", copy=False)


def _convert_masks(values: ArrayLike) -> Array:
    masks = to_array("masks", values)
    if masks.dtype == bool:
        return masks
    if (other := (masks != 0) & (masks != 1)).any():
        raise ValueError(
            f"masks must be boolean, or hold only 0 and 1; one entry is {masks[other][0]}"
        )
    return masks != 0


def _broadcast_masks(masks: Array, shape: tuple[int, ...]) -> Array | None:
    """Return the masks broadcast to the shape of kspace, or None if they do not fit it."""
    try:
        return np.broadcast_to(masks[:, None] if masks.ndim == 3 < len(shape) else masks, shape)
    except ValueError:
        return None


def _add_coil_axis(array: Array) -> Array:
    return array if array.ndim == 4 else array[:, None]


def _extract_frame_masks(masks: Array, shape: tuple[int, ...]) -> Array:
    """Return the masks as (frames, n1, n2), or raise unless they are the same for every coil."""
    if (spread := _broadcast_masks(masks, shape)) is None:
        raise ValueError(
            f"kspace and masks must both be of the same frames and grid, so masks of shape "
            f"{masks.shape} must broadcast to {(shape[0], *shape[-2:])}, which is (frames, n1, "
            "n2); whole lines are (frames, n1, 1) or (frames, 1, n2)"
        )
    spread = _add_coil_axis(spread)
    if (spread != spread[:, :1]).any():
        raise ValueError("masks must be the same for every coil, which is axis 1 of kspace")
    return np.ascontiguousarray(spread[:, 0])


def _check_finite(kspace: Array, masks: Array) -> None:
    if (bad := ~np.isfinite(_add_coil_axis(kspace)) & masks[:, None]).any():
        index = np.argwhere(bad.reshape(kspace.shape))[0].tolist()
        raise ValueError(
            f"kspace{index} is {kspace[tuple(index)]}; "
            "every sampled entry must be finite and not masked"
        )


def _infer_masks(kspace: Array, is_masked: Array) -> Array:
    masks = np.asarray(_add_coil_axis((kspace != 0) & ~is_masked).any(axis=1))
    if (empty := np.flatnonzero(~masks.any(axis=(1, 2)))).size:
        raise ValueError(f"kspace[{empty[0]}] is all zero; every frame needs a sample")
    return masks


def _check_axes(kspace: Array, sizes: Array, masks: Array | None, maps: Array | None) -> None:
    """Check the order of the axes from the data, as far as the shapes leave it open."""
    if maps is not None and maps.shape == kspace.shape[1:] and len(maps) != len(kspace):
        return
    spread = None if masks is None else _broadcast_masks(masks, kspace.shape)
    by_frame = masks is not None and masks.ndim == 3 and len(masks) == len(kspace) != len(kspace[0])
    check_axis_order(kspace, sizes if spread is None else sizes * spread, frames_known=by_frame)


def _validate_maps(maps: Array | None, scan: Scan, centered: bool) -> Array | None:
    shape = len(scan.samples), *scan.visits.shape
    if maps is None:
        return np.ones(shape) if shape[0] == 1 else None
    maps = check_coils(maps, shape[1:])
    if len(maps) != shape[0]:
        raise ValueError(
            f"coils has {len(maps)} maps, but kspace, read as (frames, coils, n1, n2), "
            f"has {shape[0]} coil(s)"
        )
    maps = ifftshift(maps, IMAGE_AXES) if centered else maps
    if len(maps) > 1:  # any single map fits
        check_maps_fit(scan, maps)
    return maps


def _normalize_scan(scan: Scan) -> tuple[Scan, complex]:
    """Divide by a sample, which takes out the phase as well, so rounding depends on neither."""
    largest = scan.samples.flat[abs(scan.samples).argmax()]
    return replace(scan, samples=scan.samples / (largest or 1)), complex(largest)


def validate_scan(
    kspace: ArrayLike, masks: ArrayLike | None, coils: ArrayLike | None, centered: bool
) -> tuple[Scan, Array | None, complex]:
    """Return the scan over its largest sample, its maps, and that sample.

    The scan and the maps are unshifted. Maps that must be estimated are None.
    """
    check_flag("centered", centered)
    given = None if masks is None else _convert_masks(masks)
    maps = None if coils is None else to_array("coils", coils)
    values = _convert_kspace(kspace)
    sizes = abs(values)
    if not (finite := np.isfinite(sizes.max())):
        sizes[~np.isfinite(sizes)] = 0
    _check_axes(values, sizes, given, maps)
    if given is None:
        sampled = _infer_masks(values, np.asarray(np.ma.getmask(kspace)))
    else:
        sampled = check_masks(_extract_frame_masks(given, values.shape))
        nonzero = _add_coil_axis(sizes > 0)
        check_zeros(nonzero, sampled)
    if not finite:
        _check_finite(values, sampled)
    if given is not None:
        sampled = exclude_zero_padding(sampled, nonzero, centered)
    scan, largest = _normalize_scan(Scan.gather(_add_coil_axis(values), sampled))
    scan = unshift_scan(scan) if centered else scan
    check_domain(scan)
    check_centering(scan, centered)
    return scan, _validate_maps(maps, scan, centered), largest
