"""Fit the shared coefficients to the nodes' factors, and weigh the nodes by their scores.

The kernel limits each block's pull on its column. A bias that stays under that limit in every
column is large in the scores of all columns together, where the filter finds it.
"""

from typing import NamedTuple

import numpy as np

from ..._backends.factors import PooledFit, fit_factors
from ..._backends.interface import Prior
from ..._base.linalg import positive_median, upper_median
from ..._base.types import Array
from ..._kernels.blocks.records import (
    DOF,
    NODE_ENERGY,
    NODE_LOSS,
    NODE_RAW_LOSS,
    NODE_ROWS,
    ROW_WEIGHT,
)
from ..._protocol.coordinator import select_complete_replies
from ..._protocol.messages import FactorRequest
from ..._protocol.transport import Reply
from ..._solver.context import SolveContext
from ...aggregators._spread import Spread


class SharedFit(NamedTuple):
    pooled: PooledFit
    factors: Reply
    node_weights: Array  # (L,) from 0 to 1
    losses: Reply  # relative to y, without the blocks that stand out in their columns
    raw_noises: Array  # of the same nodes: the root mean square of all their residuals
    prior: Prior


def _weigh_nodes(context: SolveContext, pooled: PooledFit, sizes: Array, variances: Array) -> Array:
    scores = pooled.scores.reshape(len(sizes), -1) / sizes[:, None]
    weights = Spread.of(scores, sizes).weights() / sizes
    limit = context.config.outlier_distance_ratio * upper_median(variances) + 1e-300
    # The variance leaves out the blocks that were clipped, so a node must keep enough of them.
    kept = pooled.node_sums[NODE_ROWS] / sizes
    penalties = (
        limit / np.maximum(variances, limit) * np.minimum(kept / (upper_median(kept) + 1e-300), 1)
    )
    return np.minimum(weights / positive_median(weights), 1) * penalties**2


def fit_shared_coefficients(
    context: SolveContext,
    request: FactorRequest,
    prior: Prior,
    node_weights: Array | None,
    requires_all_nodes: bool = True,
) -> SharedFit:
    """Request the factors, and alternate between the fit of B and the weights of the nodes."""
    layout, config = context.layout, context.config
    replies = context.coordinator.send_request(request, None, requires_all_nodes)
    factors, (row_counts, nodes) = select_complete_replies(replies, ("factors", "row_counts"))
    row_counts, sizes = (
        np.minimum(row_counts, layout.max_rows[nodes, None]),
        layout.shard_sizes[nodes] * 1.0,
    )
    all_weights = np.ones(layout.node_count) if node_weights is None else node_weights.copy()
    is_robust = len(nodes) > 2
    weights = all_weights[nodes] if is_robust and all_weights[nodes].any() else np.ones(len(nodes))
    if is_robust:
        # A block that pulls a least-squares b has (L - 1)^2 times the loss of the others.
        ratio = min(config.block_variance_ratio, (len(nodes) - 1) ** 2 / 2)
        prior = prior._replace(likelihood=prior.likelihood._replace(block_variance_ratio=ratio))
    # Outliers that have not been cut yet inflate a variance, but not the threshold for them.
    max_variance = prior.likelihood.outlier_limit / config.outlier_sigmas**2
    reference_variance = min(prior.likelihood.noise**2, max_variance)
    least_variance = (config.rounding_ratio * layout.epsilon) ** 2
    has_rows = factors.values.shape[-1] >= layout.parts * layout.max_rows.max()
    for remaining in reversed(range(config.max_pooling_count)):
        pooled = fit_factors(
            factors.values, row_counts, weights, prior, reference_variance, layout.parts,
            context.n_threads, has_rows,
        )  # fmt: skip
        sums = pooled.node_sums
        dof_ratio = pooled.sums[0, DOF] / (pooled.sums[0, ROW_WEIGHT] + 1e-300) + layout.epsilon
        variances = sums[NODE_LOSS] / (sums[NODE_ROWS] * dof_ratio + 1e-300)
        if not is_robust:
            break
        variance = max(float(upper_median(variances)), least_variance)
        new_weights = _weigh_nodes(context, pooled, sizes, np.maximum(variances, least_variance))
        is_stable = abs(new_weights - weights).max() < config.weight_tolerance
        is_stable &= not (
            weights > config.block_variance_ratio * new_weights + layout.epsilon**0.5
        ).any()
        weights = new_weights
        if not remaining or (
            is_stable and reference_variance < config.block_variance_ratio * variance
        ):
            break
        reference_variance = min(variance, max_variance)
    all_weights[nodes] = weights
    losses = np.sqrt(sums[NODE_LOSS] / (sums[NODE_ENERGY] * dof_ratio + 1e-150))
    losses[(sums[NODE_ROWS] == 0) & (sizes > 1)] = 1  # it withholds the data that it claims to have
    raw_noises = np.sqrt(sums[NODE_RAW_LOSS] / (row_counts.sum(axis=1) + 1))
    return SharedFit(pooled, factors, all_weights, Reply(losses, nodes), raw_noises, prior)
