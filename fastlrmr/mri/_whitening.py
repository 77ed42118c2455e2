"""Prewhitening: combine the coils so that their noise is equal and independent.

Noise has one covariance throughout the field of view, while signal follows the coil maps. So the
covariance is measured in strips of the image, and one counts as noise only if every strip holds it.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.fft import ifft

from .._base.linalg import adjoint
from .._base.types import Array
from ._noise import (
    MAX_FLOOR_RATIO,
    compute_covariance,
    compute_outer_mask,
    estimate_noise_level,
    find_complete_blocks,
    subtract_time_average,
)
from ._scan import Scan

_STRIP_COUNT = 8
_MAX_IMAGE_COUNT = 8  # for one estimate; more would only take longer
_MIN_SAMPLES_PER_COIL = 16  # in a strip; whitening by a covariance from fewer adds over 6% of noise
_SIGNAL_MARGIN = 1.2  # by which remaining signal may raise a variance
_MIN_VARIANCE_RATIO = 1e-6  # of the weakest combination of coils to the strongest; less is rounding


class WhitenedScan(NamedTuple):
    """A scan whose coils are `matrix` times the original ones."""

    scan: Scan
    matrix: Array  # it drops the coils that are all zero, and has determinant 1 on the others
    noise: float  # the standard deviation of a sample, or 0 if the scan shows no noise floor


class _WeakSamples(NamedTuple):
    """Values that hold the full noise of a sample, and little signal, in a few sparse k-spaces."""

    values: Array  # (coils, count)
    image_indices: Array  # (count,)
    frequencies: Array  # (count,), as flat indices


def _list_weak_samples(scan: Scan, blocks: list[Array]) -> Iterator[_WeakSamples]:
    """Yield the high frequencies, their variation in time, and the weakest temporal components."""
    visits = scan.visits.take(scan.frequency_indices)
    mask = compute_outer_mask(scan) & (scan.times < _MAX_IMAGE_COUNT)
    yield _WeakSamples(scan.samples[:, mask], scan.times[mask], scan.frequency_indices[mask])
    mask &= visits > 1
    gains = np.sqrt(visits[mask] / (visits[mask] - 1))
    yield _WeakSamples(
        subtract_time_average(scan)[:, mask] * gains, scan.times[mask], scan.frequency_indices[mask]
    )
    for indices in blocks[-2:]:
        block = scan.samples[:, indices].astype(complex)
        _, axes = np.linalg.eigh(compute_covariance(block.swapaxes(0, 1)))
        components = adjoint(axes[:, : min(len(axes) // 2, _MAX_IMAGE_COUNT)]) @ block
        image_indices, columns = np.indices(components.shape[1:]).reshape(2, -1)
        frequencies = scan.frequency_indices[indices[0, columns]]
        yield _WeakSamples(components.reshape(len(block), -1), image_indices, frequencies)


def _compute_strip_covariances(samples: _WeakSamples, shape: tuple[int, ...]) -> Array:
    """Return the coils' covariance in each strip of rows. Whole columns do not mix the strips."""
    rows, columns = np.divmod(samples.frequencies, shape[1])
    lines, line_indices = np.unique(samples.image_indices * shape[1] + columns, return_inverse=True)
    kspace = np.zeros((len(samples.values), shape[0], len(lines)), np.complex64)
    kspace[:, rows, line_indices] = samples.values
    hybrid = ifft(kspace, axis=1, norm="ortho", overwrite_x=True)
    hybrid = np.roll(hybrid, shape[0] // (2 * _STRIP_COUNT), axis=1)  # a strip spans the edge
    strips = np.array_split(hybrid, _STRIP_COUNT, axis=1)
    return np.array([*map(compute_covariance, strips)]) * (kspace[0].size / len(rows))


def _list_floor_covariances(scan: Scan, blocks: list[Array]) -> Iterator[Array]:
    """Yield each covariance of a strip that the other strips hold, up to the sampling error."""
    coil_count = len(scan.samples)
    for samples in _list_weak_samples(scan, blocks):
        strip_sample_count = len(samples.frequencies) / _STRIP_COUNT
        if strip_sample_count < _MIN_SAMPLES_PER_COIL * coil_count:
            continue
        covariances = _compute_strip_covariances(samples, scan.visits.shape)
        weakest = covariances[np.linalg.slogdet(covariances).logabsdet.argmin()]
        tolerance = _compute_sampling_spread(coil_count, strip_sample_count)
        variances = np.linalg.eigvalsh(weakest)
        is_floor = (np.linalg.eigvalsh(tolerance * covariances - weakest) > 0).all()
        if is_floor and variances[0] > _MIN_VARIANCE_RATIO * variances[-1]:
            is_white = variances[-1] < tolerance * variances[0]
            yield np.eye(coil_count) * variances.mean() if is_white else weakest


def _compute_sampling_spread(coil_count: int, sample_count: float) -> float:
    """Return the ratio of the edges of the Marchenko-Pastur law, times the margin for signal."""
    deviation = (coil_count / sample_count) ** 0.5
    return _SIGNAL_MARGIN * ((1 + deviation) / (1 - deviation)) ** 2


def whiten_coils(scan: Scan) -> WhitenedScan:
    """Return the scan whitened by its noise covariance, if the data shows one that is not white.

    Signal can only add to a covariance, so the one with the least determinant is the best.
    """
    blocks = list(find_complete_blocks(scan))
    is_live = scan.samples.any(axis=1)
    selection = np.eye(len(scan.samples))[is_live]
    scan = replace(scan, samples=scan.samples[is_live])
    identity = np.eye(len(selection))
    has_strips = len(scan.samples) > 1 and len(scan.visits) >= _STRIP_COUNT
    covariances = _list_floor_covariances(scan, blocks) if has_strips else []
    covariance = min(
        covariances, key=lambda each: np.linalg.slogdet(each).logabsdet, default=identity
    )
    variances, axes = np.linalg.eigh(covariance)
    if variances[0] < variances[-1]:
        mean_variance = np.exp(np.log(variances).mean())
        matrix = (axes * np.sqrt(mean_variance / variances)) @ adjoint(axes)
        whitened = replace(scan, samples=matrix.astype(scan.samples.dtype) @ scan.samples)
        noise = estimate_noise_level(whitened, blocks)
        if MAX_FLOOR_RATIO * noise**2 > mean_variance:  # the covariance is that of the noise floor
            return WhitenedScan(whitened, matrix @ selection, noise)
    return WhitenedScan(scan, selection, estimate_noise_level(scan, blocks))
