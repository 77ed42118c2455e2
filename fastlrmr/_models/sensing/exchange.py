"""The exchanges of a round: with each node's own coefficients, or with shared ones."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..._backends.interface import Prior, weigh_coefficients
from ..._backends.moments import FitMoments, compute_moments
from ..._base.types import Array
from ..._kernels.blocks.records import DOF, LOSS, ROW_WEIGHT
from ..._kernels.round.agreement import find_upper_median
from ..._kernels.round.moments import sum_excess_leverages
from ..._kernels.round.reports import Reports, pool_scalars
from ..._protocol.coordinator import Replies, select_complete_replies
from ..._protocol.messages import ColumnModel, FactorRequest, LocalStepRequest, SharedStepRequest
from ..._protocol.transport import Aggregation, Reply
from ..._solver.context import SolveContext
from ..._solver.model import Schedule
from .pooling import SharedFit, fit_shared_coefficients


class RoundData(NamedTuple):
    """The nodes' steps, and the federation's moments of the fits behind them."""

    steps: Replies  # "gradient" and "probe"; empty if the factors already show an exact fit
    reports: Reports
    noise: float
    robust_ratio: float  # the noise level that the bulk of the residuals shows, over that
    dof: float  # of the residual in one fit
    penalty: float
    excess_leverage: float
    losses: Reply
    fit_count: int  # the independent fits of a b in a full batch
    batch_fit_count: float
    shared_fit: SharedFit | None = None
    multipliers: Array | None = None


def _compute_min_dof(context: SolveContext, model: ColumnModel, fit_count: int) -> float:
    """Return a floor on the degrees of freedom, for fits that interpolate their rows."""
    return (
        context.layout.measurement_count / fit_count / (model.rank + 1) ** 2 / context.layout.parts
    )


def _compute_robust_ratio(replies: Replies, noise: float, dof_ratio: float) -> float:
    if "spread" not in replies:
        return 1.0
    return find_upper_median(replies["spread"].values) / (noise * dof_ratio**0.5 + 1e-300)


def exchange_local_steps(
    context: SolveContext,
    model: ColumnModel,
    schedule: Schedule,
    aggregations: Mapping[str, Aggregation],
) -> RoundData:
    layout, config = context.layout, context.config
    request = LocalStepRequest(model, schedule.batch)
    replies = context.coordinator.send_request(request, aggregations, schedule.requires_all_nodes)
    kinds = "gram", "score", "noise", "dof", "penalty"
    grams, scores, noises, dofs, penalties = select_complete_replies(replies, kinds)
    shares = layout.column_counts[grams.nodes]
    if layout.min_column_count < layout.max_column_count:
        shares = np.minimum(shares, config.max_share_ratio * find_upper_median(shares))
    shares = shares.astype(float)
    variance = pool_scalars(noises.values * noises.values, shares, config.winsor_ratio)
    dof = pool_scalars(dofs.values, shares, config.winsor_ratio)
    return RoundData(
        steps=replies,
        reports=Reports(grams.values, scores.values, shares, config.block_variance_ratio),
        noise=variance**0.5,
        robust_ratio=_compute_robust_ratio(
            replies, variance**0.5, dof * layout.block_count / layout.measurement_count
        ),
        dof=max(dof, _compute_min_dof(context, model, layout.block_count)),
        penalty=pool_scalars(penalties.values, shares, config.winsor_ratio),
        excess_leverage=find_upper_median(replies["leverage"].values),
        losses=replies["loss"],
        fit_count=layout.block_count,
        batch_fit_count=layout.block_count * (schedule.batch.size / layout.max_column_count or 1),
    )


def compute_multipliers(fit: SharedFit, moments: FitMoments, rank: int) -> Array:
    """Return what turns a node's mean of a^H e into its estimate of the error in U."""
    statistics = fit.pooled.statistics
    preconditioner = moments.preconditioner[0].conj() * statistics[:, ROW_WEIGHT].sum()
    return weigh_coefficients(fit.pooled.B, statistics, rank) @ preconditioner


def exchange_shared_steps(
    context: SolveContext,
    model: ColumnModel,
    node_weights: Array | None,
    schedule: Schedule,
    aggregations: Mapping[str, Aggregation],
) -> RoundData:
    layout, config, batch = context.layout, context.config, schedule.batch
    prior = Prior.from_model(model, config, layout.epsilon, is_mini_batch=batch.size > 0)
    fit = fit_shared_coefficients(
        context, FactorRequest(model, batch), prior, node_weights, schedule.requires_all_nodes
    )
    (B, statistics, sums, *_), nodes = fit.pooled, fit.losses.nodes
    moments = compute_moments(
        sums,
        statistics[:, ROW_WEIGHT].sum(keepdims=True) + 1e-300,
        model,
        layout.epsilon,
        1,
        is_blended=False,
    )
    multipliers, steps = compute_multipliers(fit, moments, model.rank), {}
    tolerance = context.tolerance * model.total_energy**0.5
    trusted_noises = fit.raw_noises[2 * fit.node_weights[nodes] > 1]
    is_exact = 2 * trusted_noises.size > len(nodes) and trusted_noises.max() <= tolerance
    is_exact &= find_upper_median(fit.losses.values) <= context.tolerance
    if batch.size or not is_exact or not model.rank:
        variances = statistics[:, LOSS] / np.maximum(statistics[:, DOF], 1)
        limits = np.maximum(config.outlier_sigmas**2 * variances, prior.likelihood.outlier_limit)
        request = SharedStepRequest(model, batch, B, multipliers, limits)
        steps = context.coordinator.send_request(request, aggregations, schedule.requires_all_nodes)
    excess_leverage = 0.0
    if not batch.size:
        (excess_leverage,) = sum_excess_leverages(
            B, statistics, np.array([0, len(B)]), model.energies, model.fixed_column_count,
            layout.n, layout.q,
        ).tolist()  # fmt: skip
    return RoundData(
        steps=steps,
        reports=Reports(moments.gram, moments.score, np.ones(1), config.block_variance_ratio),
        noise=float(moments.noise[0]),
        robust_ratio=_compute_robust_ratio(
            steps, moments.noise[0], sums[0, DOF] / (sums[0, ROW_WEIGHT] + 1e-300)
        ),
        dof=max(float(moments.dof[0]), _compute_min_dof(context, model, layout.q)),
        penalty=float(moments.penalty[0]),
        excess_leverage=excess_leverage,
        losses=fit.losses,
        fit_count=layout.q,
        batch_fit_count=len(B),
        shared_fit=fit,
        multipliers=multipliers,
    )
