"""The prior, as a denoiser: a block of pixels is of low rank in time, and sparse in a DCT."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.fft import dct

from .._base.types import Array
from .._kernels.mri.filters import BLOCK_SIDE, Filter, allocate_scratch, filter_blocks
from .._kernels.mri.vectors import LANES, REAL_VECTOR, allocate_vectors, get_float_view, pack_matrix
from ._fast_transform import MAX_BASIS_LENGTH, FastTransform
from ._threads import ForRanges

_COSINE_MARGIN = 1.25  # one coefficient is poor evidence of its own variance, so it must stand out
_SAMPLED_PIXEL_COUNT = (
    2048  # many times the frames, which is enough to find their principal components
)
_HALF_VECTOR = np.dtype((np.void, REAL_VECTOR.itemsize))  # NumPy copies it faster than a record


@cache
def _build_dct_basis(count: int) -> Array:
    return dct(np.eye(count), norm="ortho", axis=0).T


@cache
def _select_pixel_indices(pixels: int) -> Array:
    """Return evenly spread pixels, by multiples of the golden ratio, which fit no grid."""
    if pixels <= _SAMPLED_PIXEL_COUNT:
        return np.arange(pixels)
    return np.sort(np.arange(_SAMPLED_PIXEL_COUNT) * (5**0.5 - 1) / 2 % 1 * pixels).astype(int)


def _extract_time_series(vectors: Array) -> Array:
    """Return (groups, pixels) vectors as a matrix, with a row for each real or imaginary part."""
    halves = vectors.view(_HALF_VECTOR)
    return np.ascontiguousarray(halves.T).view(np.float32)


def _sample_time_series(frames: Array) -> Array:
    vectors = frames.reshape(len(frames), -1)
    return _extract_time_series(vectors.take(_select_pixel_indices(vectors.shape[1]), axis=1))


def compute_temporal_basis(frames: Array, count: int, learned: bool) -> Array:
    """Return real principal components or cosines in time, as columns, strongest first."""
    # In single precision, rounding would choose the weak components.
    rows = _sample_time_series(frames).astype(float if learned else np.float32, copy=False)
    gram = (rows.T @ rows)[:count, :count]
    basis = np.linalg.eigh(gram)[1] if learned else _build_dct_basis(count)
    return basis[:, np.argsort(-np.sum(basis * (gram @ basis), axis=0), kind="stable")]


def filter_in_basis(
    frames: Array,
    basis: Array,
    rank: int,
    threshold: float,
    offset: tuple[int, int],
    out: Array,
    for_ranges: ForRanges,
) -> None:
    """Set `out` to the frames less what is weaker than `threshold`, in blocks from `offset` on.

    The first `rank` basis vectors get both filters, and the others only the spatial one.
    """
    settings = Filter(
        pack_matrix(basis),
        pack_matrix(basis.T),
        pack_matrix(np.eye(min(rank, len(basis)))),
        threshold**2,
        (_COSINE_MARGIN * threshold) ** 2,
        *offset,
    )
    sizes = len(frames), settings.identity.shape[1]
    for_ranges(
        lambda *span: filter_blocks(frames, settings, out, allocate_scratch(*sizes), *span),
        -(-frames.shape[1] // BLOCK_SIDE),
    )


class Denoiser:
    """Filters sequences of `count` frames, each block at a rank of at most `rank`."""

    def __init__(self, count: int, rank: int, for_ranges: ForRanges) -> None:
        self._count = count
        self._rank = rank
        self._for_ranges = for_ranges

    def denoise(
        self,
        frames: Array,
        threshold: float,
        learns_basis: bool,
        offset: tuple[int, int],
        out: Array,
    ) -> None:
        """Set `out` to the filtered frames, in a learned temporal basis or else the DCT."""
        if self._count > MAX_BASIS_LENGTH:
            self._denoise_long_sequence(frames, threshold, learns_basis, offset, out)
            return
        basis = compute_temporal_basis(frames, self._count, learns_basis)
        filter_in_basis(frames, basis, self._rank, threshold, offset, out, self._for_ranges)

    def _denoise_long_sequence(
        self,
        frames: Array,
        threshold: float,
        learns_basis: bool,
        offset: tuple[int, int],
        out: Array,
    ) -> None:
        """Apply a fast transform in time, and a dense basis to its strongest components only."""
        transform = FastTransform(_sample_time_series(frames)[:, : self._count], learns_basis)
        self._transform_in_time(transform.apply, frames, out)
        strong, weak = np.split(out, [MAX_BASIS_LENGTH // LANES])
        basis = np.eye(MAX_BASIS_LENGTH)
        if learns_basis:
            basis = compute_temporal_basis(strong, MAX_BASIS_LENGTH, learned=True)
        parts = [(strong, basis, self._rank)]
        parts += [(group, np.eye(LANES), 0) for group in weak[:, None]]
        for part, basis, rank in parts:
            filtered = allocate_vectors(part.shape)
            filter_in_basis(part, basis, rank, threshold, offset, filtered, self._for_ranges)
            get_float_view(part)[:] = get_float_view(filtered)
        self._transform_in_time(transform.apply_inverse, out, out)

    def _transform_in_time(
        self, transform: Callable[[Array], Array], frames: Array, out: Array
    ) -> None:
        def transform_rows(start: int, stop: int) -> None:
            for row in range(start, stop):
                series = _extract_time_series(frames[:, row])
                series[:, : self._count] = transform(series[:, : self._count])
                series[:, self._count :] = 0
                out[:, row].view(_HALF_VECTOR)[:] = series.view(_HALF_VECTOR).T

        self._for_ranges(transform_rows, frames.shape[1])
