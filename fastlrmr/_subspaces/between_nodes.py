"""Estimate the covariance of the nodes' means, as far as a majority of the nodes supports it.

The pooled covariance is the mean of the nodes' own covariances, plus the covariance of their means.
A Byzantine node could add any direction to the second term, so `mean_weights` chooses the axes and
the nodes that count. The means are compared in within-node standard deviations.
"""

from typing import NamedTuple

import numpy as np

from .._base.linalg import squared_norms
from .._base.types import Array
from .._protocol.transport import Reply
from .mean_weights import compute_axes, compute_median, weigh_means
from .moments import Components

_SUSPECT_OUTLYINGNESS = 1.5  # at which a mean keeps a fifth of its weight
_MIN_DEVIATION = 1e-15  # in the unit of the samples; a smaller one is rounding error


class BetweenNodes(NamedTuple):
    """The weighted mean and covariance of the nodes' means, in the unit of those means."""

    mean: Array  # (n,)
    factor: Array  # (n, k), whose outer product is the covariance; k is 0 if none is supported
    outlying_nodes: list[int]  # whose mean is left out, and is over a standard deviation away


def estimate_between_nodes(
    means: Reply, sample_counts: Array, within: Components, unit: float, is_robust: bool
) -> BetweenNodes:
    """Combine the (L, n, 1) means, given the components of the variance within the nodes."""
    vectors, counts = means.values[:, :, 0], sample_counts[means.nodes]
    offsets = vectors - compute_median(vectors)
    outlying_mask = np.zeros(len(counts), bool)
    if is_robust:
        points, dimension = _standardize_offsets(offsets, within, unit)
        weights, axes, outlyingness = weigh_means(points, counts, dimension, len(within.ratios))
        outlying_mask = (outlyingness > _SUSPECT_OUTLYINGNESS) & (squared_norms(points) > 1)
    else:
        points, weights = offsets, counts / counts.sum()
        axes = compute_axes(points, weights)
    # The factor is the regression of the means on their coordinates along the supported axes.
    roots = np.sqrt(weights)[:, None]
    coordinates = np.linalg.qr(roots * ((points - weights @ points) @ axes)).Q
    factor = (roots * (offsets - weights @ offsets)).T @ coordinates.conj()
    return BetweenNodes(weights @ vectors, factor, means.nodes[outlying_mask].tolist())


def _standardize_offsets(offsets: Array, within: Components, unit: float) -> tuple[Array, float]:
    """Return the offsets in units where no within-node variance exceeds 1, and their total.

    Off the components, the unit is the deviation of the last one.
    """
    U, ratios = within.U, within.ratios
    total_deviation = np.exp(within.log_total_variance / 2 - np.log(unit))
    deviations = np.maximum(total_deviation * np.sqrt(ratios), _MIN_DEVIATION)
    along = offsets @ U.conj()
    points = (along / deviations) @ U.T + (offsets - along @ U.T) / deviations[-1]
    remainder = total_deviation**2 * max(1 - ratios.sum(), 0) / deviations[-1] ** 2
    return points, min(len(ratios) + remainder, len(U))
