"""Measure the noise in a scan. Noise is white, so only a flat floor counts as noise."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from .._base.types import Array
from ._scan import Scan, compute_radii, power

MAX_FLOOR_RATIO = 1.5  # of two powers in a flat floor, beyond chance; 1 / radius^2 varies by more
_MIN_FLOOR_LENGTH = 4  # fewer singular values than this, or than a quarter, are flat by chance
_MIN_ASPECT_RATIO = 4  # in a squarer block, noise alone spreads them by a factor of over 3
_MAX_BLOCK_ROWS, _MAX_BLOCK_COLUMNS = 128, 2048  # of a block; they already give the noise to 1%
_SHELL_EDGES = 1 / 16, 1 / 4, 3 / 8  # in cycles a pixel: the center, a gap, then two outer shells
_MIN_SHELL_SAMPLE_COUNT = 200  # fewer repeated samples do not give a shell's power to 10%
_TRACY_WIDOM = 1.771  # minus the mean of that law, for complex matrices
_MIN_SIGNAL_RATIO = 10  # without that much more power at the center, a floor may be the signal


@lru_cache(maxsize=1)
def _sort_frequencies_by_radius(n1: int, n2: int) -> Array:
    return np.argsort(-compute_radii(n1, n2).ravel(), kind="stable")


def find_complete_blocks(scan: Scan) -> Iterator[Array]:
    """Yield the indices of samples that fill a matrix of frames by frequencies."""
    count, coils, visits = scan.count, len(scan.samples), scan.visits.ravel()
    masks, keys = np.zeros((count, len(visits)), bool), scan.frequency_indices * count + scan.times
    masks[scan.times, scan.frequency_indices] = True
    shared, frames = _sort_frequencies_by_radius(*scan.visits.shape), list[int]()
    max_frame_count, overlaps = (
        min(count, max(_MAX_BLOCK_ROWS // coils, 2)),
        np.bincount(scan.times),
    )
    while len(frames) < max_frame_count and len(shared):
        overlaps[frames] = -1
        frames.append(int(overlaps.argmax()))
        shared = shared[masks[frames[-1], shared]]
        overlaps = masks[:, shared].sum(axis=1)
        doubled = len(frames).bit_count() == 1
        if (len(frames) == max_frame_count or doubled) and len(frames) * coils >= _MIN_FLOOR_LENGTH:
            expected = shared[:_MAX_BLOCK_COLUMNS] * count + np.array(frames)[:, None]
            yield keys.searchsorted(expected)


def _compute_expected_min_eigenvalue(rows: int, columns: int) -> float:
    """Return the mean of the least squared singular value of complex noise of variance 1.

    With few rows, it lies well inside the edge of the Marchenko-Pastur law.
    """
    edge = columns**0.5 - rows**0.5
    return edge**2 + _TRACY_WIDOM * edge * (rows**-0.5 - columns**-0.5) ** (1 / 3)


def _estimate_spectral_floor(block: Array) -> float:
    """Return the variance whose Marchenko-Pastur law fits the least singular values, or inf."""
    block = (block if block.shape[0] <= block.shape[1] else block.T).astype(complex)
    short, long = block.shape
    values = np.linalg.eigvalsh(block @ block.conj().T).clip(0)
    for length in range(short, max(_MIN_FLOOR_LENGTH, short // 4) - 1, -1):
        columns = long - (short - length)
        low, high = (np.sqrt(columns) + np.array([-1, 1]) * np.sqrt(length)) ** 2
        is_flat = values[length - 1] * low <= MAX_FLOOR_RATIO * values[0] * high
        if not is_flat or columns < _MIN_ASPECT_RATIO * length:
            continue
        if length < short and columns + 1 < _MIN_ASPECT_RATIO * (length + 1):
            # The larger values may be noise too, and leaving them out would bias the variance.
            return _estimate_spectral_floor(block[: long // _MIN_ASPECT_RATIO])
        return float(
            min(
                values[:length].mean() / columns,
                values[0] / _compute_expected_min_eigenvalue(length, columns),
            )
        )
    return np.inf


def _compute_shell_means(sums: Array, counts: Array, min_count: int) -> Array:
    """Pool the sums, (n1, n2), of `counts` terms by shell. Too few terms give an infinite mean."""
    shells = np.digitize(compute_radii(*sums.shape), _SHELL_EDGES).ravel()
    sums, counts = (np.bincount(shells, x.ravel(), len(_SHELL_EDGES) + 1) for x in (sums, counts))
    return np.where(counts >= min_count, sums / np.maximum(counts, 1), np.inf)


def compute_covariance(values: Array) -> Array:
    """Return the mean outer product of the coils in an array of shape (coils, ...)."""
    rows = values.reshape(len(values), -1)
    return (rows @ rows.conj().T).astype(complex) / max(rows.shape[1], 1)


def compute_outer_mask(scan: Scan) -> Array:
    """Return whether each sample is in the two outer shells."""
    return compute_radii(*scan.visits.shape).take(scan.frequency_indices) >= _SHELL_EDGES[1]


def subtract_time_average(scan: Scan) -> Array:
    average = scan.time_average.reshape(len(scan.samples), -1).astype(scan.samples.dtype)
    return scan.samples - average.take(scan.frequency_indices, 1)


def _compute_weakest_powers(scan: Scan, values: Array) -> Array:
    """Return each frequency's power in the combination of coils that is weakest in the shells."""
    outer_values = values[:, compute_outer_mask(scan)]
    weakest = np.linalg.eigh(compute_covariance(outer_values))[1][:, 0].astype(values.dtype)
    count = max(outer_values.shape[1], _MIN_ASPECT_RATIO * len(values))
    selection_bias = (
        _compute_expected_min_eigenvalue(len(values), count) / count
    )  # the weakest is partly so by chance
    return scan.sum_in_time(power(weakest.conj() @ values)) / selection_bias


def _estimate_outer_floor(scan: Scan, center: float) -> float:
    """Return the variance at high frequencies, if it has stopped falling there, or inf.

    It is that of the weakest combination of the coils: its variance in time or, without repeated
    samples, as in one frame, its power.
    """
    scatter = _compute_weakest_powers(scan, subtract_time_average(scan))
    inner, outer = _compute_shell_means(
        scatter, np.maximum(scan.visits - 1, 0), _MIN_SHELL_SAMPLE_COUNT
    )[-2:]
    if np.isinf([inner, outer]).any():
        powers = _compute_weakest_powers(scan, scan.samples)
        inner, outer = _compute_shell_means(powers, scan.visits, _MIN_SHELL_SAMPLE_COUNT)[-2:]
    is_floor = inner < MAX_FLOOR_RATIO * outer and _MIN_SIGNAL_RATIO * outer < center < np.inf
    return outer if is_floor else np.inf


def estimate_noise_level(scan: Scan, blocks: list[Array]) -> float:
    """Return the standard deviation of a sample's noise, or 0 if the scan shows no floor.

    Signal can only raise a floor, so the lowest is the best. `blocks` are the scan's complete ones.
    """
    sums, counts = scan.powers, scan.visits * len(scan.samples)
    shells = _compute_shell_means(sums, counts, 1)
    floors = [
        _estimate_spectral_floor(np.concatenate(scan.samples[:, indices])) for indices in blocks
    ]
    variance = min([_estimate_outer_floor(scan, shells[0]), *floors])
    # Noise is no stronger than the weakest samples, and a scan is mostly signal.
    is_valid = variance < min(MAX_FLOOR_RATIO * shells.min(), sums.sum() / counts.sum() / 2)
    return float(np.sqrt(variance)) if is_valid else 0.0
