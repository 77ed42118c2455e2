"""Find gross errors, but keep the long tail of a binary, count or skewed target.

A robust loss would move the predictions of such a target away from its mean. So a row is left out
only if a gap separates it from the others, if it alone holds much of the residual, or if both tails
are heavy, so that their removal is neutral.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, ndtri

from ..._base.linalg import upper_median
from ..._base.types import Array
from ..._config import SolverConfig
from .diagnostics import Diagnosis, Partition

_MEDIAN_DEVIATION = ndtri(0.75)  # of a standard normal
_MAX_FEATURE_RATIO = 1e3  # beyond a gap; such a row would take most of the precision of H
_TAIL_QUANTILES = (0.05, 0.95)


class RowScreen(NamedTuple):
    """What the table shows before any fit."""

    inlier_mask: Array
    protected_mask: Array  # the rows that no residual makes an outlier
    excluded_mask: Array  # those that no residual makes an inlier
    is_skewed: bool


def _find_gap_limit(sizes: Array, config: SolverConfig) -> float:
    """Return a limit within the lowest gap among the largest sizes, or else above them all."""
    ordered = -np.sort(-sizes[sizes > 0])
    if not ordered.size:
        return np.inf
    top = ordered[: int(config.max_outlier_fraction * len(ordered)) + 2]
    gaps = np.flatnonzero(top[:-1] > config.outlier_gap_ratio * top[1:])
    return config.outlier_gap_ratio * top[gaps[-1] + 1 if gaps.size else 0]


def _find_inliers(sizes: Array, limit: float, partition: Partition, config: SolverConfig) -> Array:
    """Keep the rows within the limit. A group with too many others for chance has its own limit.

    Such a group is an unusual or noisy task, or one whose fit an outlier has pulled.
    """
    is_large = sizes > limit
    if not is_large.any():
        return ~is_large
    groups = partition.groups
    counts = np.bincount(groups)
    large_counts = np.bincount(groups[is_large], minlength=len(counts))
    probabilities = bdtrc(large_counts - 1, counts, is_large[partition.trusted_rows].mean())
    is_unusual = probabilities * (partition.tasks.max() + 1) < config.task_test_level
    medians = sizes[np.lexsort([sizes, groups])][counts.cumsum() - counts // 2 - 1]
    # In a small group, outliers pull the fit so far that they exceed the median by little.
    ratios = np.minimum(np.sqrt(counts), config.outlier_sigmas / _MEDIAN_DEVIATION)
    return ~is_large | (sizes <= (is_unusual * ratios * medians)[groups])


def screen_rows(
    target_deviations: Array, feature_deviations: Array, partition: Partition, config: SolverConfig
) -> RowScreen:
    """Exclude the rows whose target or features are far from all others, until they are tested."""
    trusted_rows = partition.trusted_rows
    target_sizes = abs(target_deviations)
    target_limit = _find_gap_limit(target_sizes[trusted_rows], config)
    feature_limit = _find_gap_limit(feature_deviations[trusted_rows], config)
    inlier_mask = _find_inliers(target_sizes, target_limit, partition, config)
    inlier_mask &= _find_inliers(feature_deviations, feature_limit, partition, config)
    excluded_mask = ~inlier_mask & (feature_deviations > _MAX_FEATURE_RATIO * feature_limit)
    deviations = target_deviations[inlier_mask & trusted_rows]
    tails = abs(np.quantile(deviations, _TAIL_QUANTILES))
    # If one value is the majority, the residuals of all other values can lie beyond a gap.
    has_majority_value = 2 * np.count_nonzero(deviations) <= len(deviations)
    is_skewed = tails.max() >= config.max_tail_ratio * tails.min()
    return RowScreen(inlier_mask, inlier_mask & has_majority_value, excluded_mask, bool(is_skewed))


def find_inlier_rows(diagnosis: Diagnosis, screen: RowScreen, config: SolverConfig) -> Array:
    """Return the mask of the rows whose studentised residuals do not show a gross error."""
    partition = diagnosis.partition
    residuals = diagnosis.residuals[partition.trusted_rows]
    energy_limit = float(config.max_row_energy_fraction * residuals @ residuals) ** 0.5
    limit = min(_find_gap_limit(abs(residuals), config), energy_limit)
    robust_limit = float(config.outlier_sigmas * upper_median(abs(residuals)) / _MEDIAN_DEVIATION)
    signs = np.sign(residuals[abs(residuals) > robust_limit])
    is_balanced = abs(signs.sum()) <= config.tail_balance_sigmas * len(signs) ** 0.5
    if is_balanced and not screen.is_skewed:
        limit = min(limit, robust_limit)
    limit = max(limit, robust_limit, config.outlier_sigmas * diagnosis.iterate.design.min_noise)
    inlier_mask = _find_inliers(abs(diagnosis.residuals), limit, partition, config)
    return (inlier_mask | screen.protected_mask) & ~screen.excluded_mask
