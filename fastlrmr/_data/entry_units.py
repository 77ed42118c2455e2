"""The units of a table whose rows, or whose columns, are variables of very different sizes.

A line's spread is the geometric mean of the nonzero differences between pairs of its entries. No
offset changes it, and a gross error changes it little.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import norm

from .._base.types import Array
from .._config import SolverConfig
from .._kernels.entries.sweep import Lines
from .entries import Entries

_LOG_VARIANCE = np.pi**2 / 8  # of log |z|, for a Gaussian z
_MAX_LOG_SCALE = 60.0  # so that no power of a scale overflows


@dataclass(frozen=True, eq=False)
class EntryUnits:
    """Each entry is divided by the scale of its row, or by that of its column, before the fit."""

    row_scales: Array = field(default_factory=lambda: np.empty(0))  # (n,), or empty for none
    column_log_spread: float | None = None  # of a column of scale 1; a node derives its own scales
    has_common_noise: bool = False  # whether the noise is alike before that division, not after it
    tied_spread: float = 0.0  # if most entries are equal, the deviation from that value

    @property
    def nbytes(self) -> int:
        return self.row_scales.nbytes

    @property
    def has_scales(self) -> bool:
        return bool(self.row_scales.size) or self.column_log_spread is not None

    def has_same_scales(self, other: "EntryUnits") -> bool:
        is_same_spread = self.column_log_spread == other.column_log_spread
        return is_same_spread and np.array_equal(self.row_scales, other.row_scales)


class LogSpreads(NamedTuple):
    """The log spread of each line, and the number of pairs that it is from."""

    values: Array
    pair_counts: Array

    @property
    def mean(self) -> float:
        return float(self.values @ self.pair_counts / max(self.pair_counts.sum(), 1))


def _sample_values(values: Array, config: SolverConfig) -> Array:
    return values[:: len(values) // config.sample_row_count**2 + 1]


def measure_size(values: Array, config: SolverConfig) -> float:
    """Return the root mean square, with gross errors clipped."""
    sample = abs(_sample_values(values, config))
    if sample.any():
        # The lower quantile takes over where gross errors reach the higher one.
        tails = np.array([1 / config.outlier_sigmas**2, 1 / config.outlier_sigmas])
        high, low = np.quantile(sample[sample > 0], 1 - tails, method="lower")
        limit = config.outlier_sigmas * min(high, config.outlier_sigmas * low)
        values = np.clip(values, -limit, limit)
    return float(norm(values, check_finite=False)) / max(len(values), 1) ** 0.5


def measure_log_spreads(lines: Lines, config: SolverConfig) -> LogSpreads:
    """Pair evenly spaced entries of each line's first half with those of its second half."""
    halves = np.diff(lines.starts) // 2
    counts = np.minimum(halves, config.sample_row_count)
    offsets = counts.cumsum() - counts
    pair_indices = np.arange(counts.sum()) - offsets.repeat(counts)
    strides = halves / np.maximum(counts, 1)
    firsts = lines.starts[:-1].repeat(counts) + (pair_indices * strides.repeat(counts)).astype(int)
    differences = abs(lines.values[firsts] - lines.values[firsts + halves.repeat(counts)])
    is_tie = differences == 0
    differences[is_tie] = 1
    sums, tie_counts = np.zeros((2, len(counts)))
    sums[counts > 0] = np.add.reduceat(np.log(differences), offsets[counts > 0])
    tie_counts[counts > 0] = np.add.reduceat(is_tie, offsets[counts > 0], dtype=int)
    return LogSpreads(sums / np.maximum(counts - tie_counts, 1), counts - tie_counts)


def measure_tied_spread(values: Array, config: SolverConfig) -> float:
    """Return the deviation from the median over the size, or 0 unless most values equal it.

    A constant fits such values exactly, which must not turn all the others into outliers.
    """
    sample = _sample_values(values, config)
    deviations = sample - np.median(sample)
    if 2 * np.count_nonzero(deviations) >= len(sample):
        return 0.0
    return measure_size(deviations, config) / (measure_size(sample, config) or 1)


def estimate_log_scales(spreads: LogSpreads, center: float) -> Array:
    """Return each line's log spread less `center`, shrunk by the part that is sampling error."""
    counts = spreads.pair_counts
    deviations = spreads.values - center
    excess = counts @ deviations**2 - _LOG_VARIANCE * np.count_nonzero(counts)
    signals = counts * max(excess, 0) / max(counts.sum(), 1)
    log_scales = deviations * signals / (signals + _LOG_VARIANCE)
    return np.clip(log_scales, -_MAX_LOG_SCALE, _MAX_LOG_SCALE)


def has_own_units(log_scales: Array, config: SolverConfig) -> bool:
    """Tell whether some lines' scales differ by more than Gaussian factors make them."""
    return bool(np.exp(2 * log_scales).mean() > config.block_variance_ratio)


def compute_line_scales(
    entries: Entries, units: EntryUnits, config: SolverConfig
) -> tuple[Array, Array]:
    """Return the scale of each row and of each column, with 1 where the units give none."""
    row_scales = units.row_scales if units.row_scales.size else np.ones(entries.n)
    if units.column_log_spread is None:
        return row_scales, np.ones(len(entries.counts))
    spreads = measure_log_spreads(entries.columns, config)
    return row_scales, np.exp(estimate_log_scales(spreads, units.column_log_spread))
