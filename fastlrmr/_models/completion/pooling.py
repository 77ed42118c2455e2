"""Add up the nodes' equations for each row of U, of which a Byzantine node may corrupt only one.

The b_k have a second moment of I, so the mean diagonal of a curvature counts its entries.
"""

from typing import NamedTuple

import numpy as np

from ..._backends import entries as backend
from ..._base.linalg import compute_positive_median, real_rows, squared_norms, upper_median
from ..._base.types import Array
from ..._config import SolverConfig
from ..._protocol.layout import Layout
from ..._protocol.transport import Reply
from ...aggregators._spread import Spread


class RowCounts(NamedTuple):
    """How many entries the nodes claim to have in each row."""

    counts: Array  # (L, n)
    cap_weights: Array  # (L, n) which bring a count down to a multiple of the median
    row_scales: Array  # (n, 1) which make the noise of all rows' gradients alike


def _get_relative_sizes(layout: Layout, nodes: Array) -> Array:
    return layout.shard_sizes[nodes] / upper_median(layout.shard_sizes)


def count_row_entries(
    curvatures: Reply, rank: int, layout: Layout, config: SolverConfig
) -> RowCounts:
    sizes = _get_relative_sizes(layout, curvatures.nodes)[:, None]
    counts = abs(backend.get_diagonals(curvatures.values, rank)).mean(axis=2)
    median_counts = upper_median(counts / sizes) + 1
    caps = config.max_row_count_ratio * median_counts * np.maximum(sizes, 1)
    return RowCounts(counts, caps / np.maximum(counts, caps), median_counts[:, None] ** -0.5)


def standardize_gradients(gradients: Reply, row_scales: Array, layout: Layout) -> Reply:
    """Return gradients whose noise is alike in all rows, and whose signal is alike in all nodes.

    A row that most nodes do not observe counts for no more than its node's median row. Otherwise
    the error in that row would exclude the only nodes that can correct it.
    """
    sizes = _get_relative_sizes(layout, gradients.nodes)
    values = gradients.values * (row_scales / sizes[:, None, None])
    squares = squared_norms(values)
    if (rows := np.flatnonzero(upper_median(squares) == 0)).size:
        limits = compute_positive_median(squares)[:, None] + 1e-300
        values[:, rows] *= np.sqrt(limits / np.maximum(squares[:, rows], limits))[..., None]
    return Reply(values, gradients.nodes)


def compute_node_trust(weights: Array, nodes: Array, layout: Layout) -> Array:
    """Return 1 for a node of ordinary weight: few nodes observe a row, so each counts in full."""
    if np.isnan(weights).any():
        raise ValueError(
            "completion needs an aggregator that weighs whole nodes, such as 'filtered_mean', "
            "'geometric_median', 'krum' or 'mean'"
        )
    entry_weights = weights[nodes] / layout.shard_sizes[nodes]
    return np.minimum(entry_weights / compute_positive_median(entry_weights), 1)


def compute_row_trust(trust: Array, sender_mask: Array, counts: Array) -> Array:
    """Return each node's trust relative to the most trusted observer of each row, (L, n).

    A row would otherwise fall back to the prior in a round that excludes its few observers, and
    the resulting error would exclude them in all later rounds.
    """
    row_trust = ((trust + 1e-100) * sender_mask)[:, None] * (counts > 0)
    return row_trust / np.maximum(row_trust.max(axis=0), 1e-100)


def compute_newton_steps(gradients: Array, curvatures: Array, config: SolverConfig) -> Array:
    """Solve each row's equations with a small ridge. An indefinite curvature gives NaN."""
    rank = gradients.shape[-1]
    sums = np.concatenate([gradients, curvatures], axis=-1).reshape(gradients.size // rank, -1)
    moments = backend.compute_posteriors(sums, np.eye(rank, rank + 1), config.singular_eigenvalue)[
        0
    ]
    return moments[:, :rank].reshape(gradients.shape)


def compute_gains(
    gradients: Array, curvatures: Array, cap_weights: Array, config: SolverConfig
) -> Array:
    """Return the loss that a node's own Newton step removes from a row: chi-squared for noise."""
    steps = compute_newton_steps(gradients, curvatures, config)
    gains = np.einsum("lni,lni->ln", steps, gradients) * cap_weights
    gains[~(gains >= 0)] = np.inf  # no entries give an indefinite curvature
    return gains


def compute_agreement_weights(gains: Array, rank: int, noise: float, config: SolverConfig) -> Array:
    """Return weights, (L, n), that fall once a gain exceeds what noise gives, and the median's."""
    ratio = config.outlier_distance_ratio
    median_gains = np.nan_to_num(upper_median(gains), posinf=0)
    limits = np.maximum(ratio * median_gains, ((rank**0.5 + ratio) * noise) ** 2)
    return limits / np.maximum(gains, limits)


def find_moving_nodes(gains: Array, nodes: Array, layout: Layout, config: SolverConfig) -> Array:
    """Return the nodes that see the error in U. The curvature of another only shortens the step."""
    totals = gains.sum(axis=1) / np.minimum(_get_relative_sizes(layout, nodes), 1)
    return nodes[totals >= np.nan_to_num(upper_median(totals), posinf=0) / config.misfit_ratio]


def find_disputed_rows(
    counts: Array, agreement_weights: Array, trust: Array, config: SolverConfig
) -> Array:
    """Mark the rows in which a trusted node is overruled, and not by a majority."""
    is_overruled = agreement_weights < config.inexact_ratio**-2
    supporter_counts = ((counts > 0) & ~is_overruled).sum(axis=0)
    return is_overruled[trust > 0].any(axis=0) & (2 * supporter_counts <= len(counts))


def sum_over_nodes(weights: Array, values: Array) -> Array:
    return np.einsum("ln,lnk->nk", weights, values)


def pool_column_moments(moments: Reply, node_weights: Array, layout: Layout) -> Array:
    """Return the moments of the b_k. A node must pass the filter here, and with its gradient.

    An error in the prior feeds back through U, so even a small one must not get through.
    """
    values, nodes = moments
    if len(nodes) == 1:
        return values[0]
    weights = Spread.of(real_rows(values), layout.column_counts[nodes]).weights()
    weights *= node_weights[nodes] / layout.shard_sizes[nodes] + 1e-100
    return np.tensordot(weights / weights.sum(), values, 1)
