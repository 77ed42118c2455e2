"""The reconstruction: check the scan, measure its maps and noise, and iterate."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import fft2, fftshift, ifft2

from .._base.extras import require
from .._base.threads import serial_blas
from .._base.types import Array
from .._base.validation import check_count
from .._kernels.mri.vectors import LANES, unpack_frames
from ._checks import validate_scan
from ._coils import MapEstimator, normalize_maps
from ._encoding import Encoding
from ._iteration import Descent, Progress
from ._scan import IMAGE_AXES, Scan
from ._schedule import MAX_SCHEDULE_LENGTH, Round
from ._sharing import ViewSharing
from ._stopping import RepeatBudget, StoppingTest
from ._threads import open_thread_pool
from ._whitening import whiten_coils

_DEFAULT_RANK = 16  # a quarter of a block's pixels; a larger covariance is poorly estimated
_MAX_MAP_ROUND_COUNT = 32


@dataclass(frozen=True)
class _Options:
    rank: int
    round_limit: int
    progress: Progress


def _wrap_in_progress_bar(rounds: list[Round]) -> Iterable[Round]:
    return require("tqdm.auto", "progress", "progress=True").tqdm(rounds, unit=" rounds")


def _insert_samples(images: Array, scan: Scan) -> Array:
    """Return one coil's images in the precision of its samples, and in agreement with them."""
    kspace = fft2(images, norm="ortho", overwrite_x=True).astype(scan.samples.dtype, copy=False)
    kspace.put(scan.times * scan.visits.size + scan.frequency_indices, scan.samples)
    return ifft2(kspace, norm="ortho", overwrite_x=True)


@contextmanager
def _open_descent(
    scan: Scan, maps: Array, noise: float, rank: int
) -> Iterator[tuple[Descent, Encoding]]:
    with open_thread_pool(scan.count * scan.visits.size // LANES) as for_ranges:
        encoding = Encoding(scan, maps, for_ranges)
        yield Descent(encoding, ViewSharing(scan), rank, noise), encoding


def _estimate_maps(scan: Scan, noise: float, options: _Options) -> Array:
    """Return unit maps, refitted together with the frames."""
    estimator = MapEstimator(scan)
    round_count = min(options.round_limit, _MAX_MAP_ROUND_COUNT)
    with _open_descent(scan, estimator.first_maps, noise, options.rank) as (descent, encoding):
        descent.refit_maps(estimator, round_count, options.progress)
    return encoding.maps


def _solve_frames(
    scan: Scan, maps: Array, factors: Array, noise: float, options: _Options
) -> Array:
    """Return the frames for unit `maps`, times the `factors` of each pixel."""
    length = min(options.round_limit, MAX_SCHEDULE_LENGTH)
    test = StoppingTest(scan, length)
    budget = RepeatBudget(options.round_limit - length)
    with _open_descent(scan, maps, noise, options.rank) as (descent, _):
        vectors = descent.estimate_frames(length, test, budget, options.progress)
    if len(maps) > 1 or noise:
        return unpack_frames(vectors, scan.count, factors.astype(scan.samples.dtype))
    frames = _insert_samples(unpack_frames(vectors, scan.count, maps[0].astype(np.complex64)), scan)
    frames *= (maps[0].conj() * factors).astype(frames.dtype)
    return frames


def _solve_scan(scan: Scan, maps: Array | None, scale: complex, options: _Options) -> Array:
    """Return `scale` times the frames of a scan whose largest sample is 1."""
    with serial_blas():
        scan, matrix, noise = whiten_coils(scan)
        if maps is None:
            maps = _estimate_maps(scan, noise, options)
            # Normalise the maps of the original coils. They hold the phase of `scale`.
            maps, _ = normalize_maps(np.tensordot(np.linalg.pinv(matrix), maps, 1))
            scale = abs(scale)
        maps, factors = normalize_maps(np.tensordot(matrix, maps, 1))
    return _solve_frames(scan, maps, factors * scale, noise, options)


def reconstruct(
    kspace: ArrayLike,
    masks: ArrayLike | None = None,
    *,
    coils: ArrayLike | None = None,
    centered: bool = False,
    rank: int | None = None,
    rounds: int | None = None,
    progress: bool = False,
) -> Array:
    """Reconstruct a sequence from a few k-space samples of each frame, from one coil or several.

    Each small block of pixels is taken to be of low rank in time, and sparse in a spatial DCT.
    The noise level and each block's rank come from the data, so there is no weight to tune.

    Parameters
    ----------
    kspace : array of shape (frames, coils, n1, n2), or (frames, n1, n2) for one coil
        On the scale of ``fft2(coils * frame, norm="ortho")``. Values off the masks are ignored.
    masks : array that broadcasts to (frames, n1, n2), optional
        1 or True where `kspace` was measured, and 0 elsewhere; whole lines are (frames, n1, 1).
        By default, the entries of `kspace` that are not zero.
    coils : array of shape (coils, n1, n2), optional
        The sensitivity maps. By default they are estimated from the time-averaged k-space.
    centered : bool
        Whether `kspace` is ``fftshift(fft2(ifftshift(image)))``, with frequency zero in the middle.
        Otherwise it is ``fft2(image)``, with frequency zero at [0, 0]. `masks` follow `kspace`.
    rank : int, optional
        The number of temporal components from which a block learns its covariance; by default 16.
        What lies outside them is kept, under the spatial prior alone.
    rounds : int, optional
        The maximum number of iterations; by default 56. From 32 on, the iteration stops early once
        its error on held-out samples stops falling. Those beyond 56 run only while they lower it.
    progress : bool
        Whether to show a progress bar, which needs tqdm.

    Returns
    -------
    complex ndarray of shape (frames, n1, n2)
        The frames, in the precision of `kspace`. With estimated maps, they are weighted by the
        coils' root sum of squares, and their phase is relative to that of the blurred mean image.

    Raises
    ------
    ValueError
        If the shapes disagree, a sample is not finite, a frame has no sample, the data contradicts
        `centered` or the order of the axes, one axis is in the image domain, `kspace` is real with
        an axis of length 2, or the maps are needed and cannot be estimated.

    References
    ----------
    Veraart and others, "Denoising of diffusion MRI using random matrix theory", 2016.

    Examples
    --------
    >>> import numpy as np
    >>> from fastlrmr.mri import reconstruct
    >>> rng = np.random.default_rng(0)
    >>> still, pulse = rng.random((2, 16, 16))
    >>> frames = still + np.sin(np.arange(40) / 3)[:, None, None] * pulse
    >>> masks = rng.random(frames.shape) < 0.3
    >>> masks[:, 0, 0] = True
    >>> estimate = reconstruct(np.fft.fft2(frames, norm="ortho") * masks, masks)
    >>> bool(np.linalg.norm(estimate - frames) < 0.1 * np.linalg.norm(frames))
    True
    """
    check_count("rank", rank := _DEFAULT_RANK if rank is None else rank, 1)
    check_count("rounds", 1 if rounds is None else rounds, 1)
    scan, maps, largest = validate_scan(kspace, masks, coils, centered)
    if largest == 0:
        return np.zeros((scan.count, *scan.visits.shape), scan.samples.dtype)
    options = _Options(
        rank,
        round_limit=rounds or MAX_SCHEDULE_LENGTH,
        progress=_wrap_in_progress_bar if progress else iter,
    )
    if (scan.visits.T == scan.visits.T[0]).all():  # whole rows are quicker to solve as columns
        scan, maps = (
            scan.rearrange_frequencies(np.transpose),
            None if maps is None else maps.swapaxes(1, 2),
        )
        frames = np.ascontiguousarray(_solve_scan(scan, maps, largest, options).swapaxes(1, 2))
    else:
        frames = _solve_scan(scan, maps, largest, options)
    return fftshift(frames, IMAGE_AXES) if centered else frames
