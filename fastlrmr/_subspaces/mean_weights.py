"""Weigh the nodes' standardised means, and find the axes along which a majority of them varies.

An axis is supported if the median absolute deviation along it exceeds the sampling error. A mean's
outlyingness is its largest robust z-score along any principal axis, over the limit for an inlier.
Colluding nodes can rotate those axes until the honest means vary along all of them, so the means
are also compared with the subset whose covariance has the minimum determinant (MCD).
"""

from math import comb, exp, log
from typing import NamedTuple

import numpy as np

from .._base.linalg import adjoint, real_rows, squared_norms, upper_median
from .._base.types import Array
from .._config import MAX_BYZANTINE_FRACTION
from ..aggregators._spread import MAX_SHARE, OUTLIER_DISTANCE_RATIO

_MAD_TO_DEVIATION = 1.4826  # for a normal distribution
_MAX_INLIER_SCORE = 3.0  # a mean that is more robust standard deviations away loses weight
_REWEIGHTING_STEP_COUNT = 5
_CONCENTRATION_STEP_COUNT = 5
_MAX_START_COUNT = 16  # outlying points from which the search for the MCD subset starts
_FALSE_ALARM_RATE = 0.1  # of a subset of honest means that is nearly singular by chance


class MeanWeights(NamedTuple):
    """The outcome for L means."""

    weights: Array  # (L,) which sum to 1
    supported_axes: Array  # (n, k)
    outlyingness: Array  # (L,) above 1 for a mean that has lost weight


def compute_median(rows: Array) -> Array:
    """Return the median of each real coordinate."""
    return np.median(real_rows(rows), axis=0).view(rows.dtype)


def compute_axes(points: Array, weights: Array) -> Array:
    """Return the principal axes, such that `points @ axes` are the coordinates."""
    weighted_offsets = np.sqrt(weights)[:, None] * (points - weights @ points)
    return adjoint(np.linalg.svd(weighted_offsets, full_matrices=False).Vh[: len(points) - 1])


def weigh_means(points: Array, counts: Array, dimension: float, rank: int) -> MeanWeights:
    """Weigh (L, n) offsets from the median, each a mean of `counts` samples.

    A sample has a variance of at most 1 along any axis, and of `dimension` in total.
    """
    node_count = len(points)
    shard_sizes = np.minimum(
        counts, upper_median(counts) * (MAX_SHARE if node_count > 2 else np.inf)
    )
    # The Marchenko-Pastur edge: the deviation that sampling alone gives along a fitted axis.
    sampling_errors = (1 + (dimension / node_count) ** 0.5) / np.sqrt(counts)
    median_error = upper_median(sampling_errors)
    distances = np.maximum(np.sqrt(squared_norms(points)), median_error)
    initial_outlyingness = distances / upper_median(distances)
    outcome = _reweight(
        points, shard_sizes, sampling_errors, initial_outlyingness, np.zeros(node_count)
    )
    fault_count = int(MAX_BYZANTINE_FRACTION * node_count)
    subset_size = node_count - fault_count
    # Two subsets share L - 2 f means, which determine a hyperplane in at most that many dimensions.
    axis_count = min(2 * rank, node_count - 2 * fault_count, subset_size - 2)
    axes = outcome.supported_axes[:, :axis_count]
    if axes.shape[1] < 2:
        return outcome
    mcd_outlyingness = _compute_mcd_outlyingness(points @ axes, subset_size, median_error)
    if mcd_outlyingness.max() <= 1:
        return outcome
    return _reweight(points, shard_sizes, sampling_errors, mcd_outlyingness, mcd_outlyingness)


def _compute_weights(shard_sizes: Array, outlyingness: Array) -> Array:
    """Fall with the fourth power, so that a far mean adds nothing even to a variance."""
    weights = shard_sizes * np.maximum(outlyingness, 1) ** -4.0
    return weights / weights.sum()


def _reweight(
    points: Array,
    shard_sizes: Array,
    sampling_errors: Array,
    outlyingness: Array,
    min_outlyingness: Array,
) -> MeanWeights:
    """Alternate between the weighted principal axes, and the outlyingness along them."""
    for _ in range(_REWEIGHTING_STEP_COUNT):
        axes = compute_axes(points, _compute_weights(shard_sizes, outlyingness))
        coordinates = points @ axes
        deviations = abs(coordinates - compute_median(coordinates))
        scales = _MAD_TO_DEVIATION * upper_median(deviations)
        scores = (deviations / np.maximum(scales, sampling_errors[:, None])).max(axis=1)
        outlyingness = np.maximum(scores / _MAX_INLIER_SCORE, min_outlyingness)
        supported_mask = scales > OUTLIER_DISTANCE_RATIO * upper_median(sampling_errors)
        if not supported_mask.any():
            break
    weights = _compute_weights(shard_sizes, outlyingness)
    return MeanWeights(weights, axes[:, supported_mask], outlyingness)


def _compute_mcd_outlyingness(coordinates: Array, subset_size: int, noise: float) -> Array:
    """Return each Mahalanobis distance from the MCD subset, over the limit for an inlier.

    Each search starts without the points at one end of an axis, or of the whitened direction of
    an outlying point. `noise` regularises the scales.
    """
    whitened = np.linalg.qr(coordinates - coordinates.mean(axis=0)).Q
    directions = whitened[np.argsort(-squared_norms(whitened))[:_MAX_START_COUNT]]
    fits = []
    axis_scores = real_rows(coordinates).T
    for scores in (*axis_scores, *-axis_scores, *(directions @ adjoint(whitened)).real):
        for _ in range(_CONCENTRATION_STEP_COUNT):
            subset = coordinates[scores.argsort()[:subset_size]]
            center = subset.mean(axis=0)
            _, singular_values, Vh = np.linalg.svd(subset - center, full_matrices=False)
            scales = np.hypot(singular_values / subset_size**0.5, noise)
            scores = np.sqrt(squared_norms((coordinates - center) @ adjoint(Vh) / scales))
        fits.append((np.log(scales).sum(), scores))
    distances = min(fits, key=lambda fit: fit[0])[1]
    max_score = _compute_max_mcd_score(len(coordinates), coordinates.shape[1], subset_size)
    return distances / (max_score * max(np.sort(distances)[subset_size - 1], 1))


def _compute_max_mcd_score(point_count: int, axis_count: int, subset_size: int) -> float:
    """Return the factor by which the flattest subset of honest means may be flat by chance.

    One subset is flat to a ratio e with a probability of about e ** dof, and all are searched.
    """
    dof = subset_size - axis_count
    log_subset_count = log(comb(point_count, subset_size))
    return max(_MAX_INLIER_SCORE, exp((log_subset_count - log(_FALSE_ALARM_RATE)) / dof))
