"""The final coefficients, and the estimate in the user's units."""

from dataclasses import replace

import numpy as np

from ..._backends.factors import compute_min_eigenvalues
from ..._backends.interface import Prior as KernelPrior
from ..._base.linalg import upper_median
from ..._base.types import Array
from ..._kernels.round.moments import compute_residual_levels
from ..._node import final
from ..._node.drift import Drift
from ..._node.steps import create_plain_model
from ..._protocol.messages import (
    FULL_BATCH,
    ColumnModel,
    FactorRequest,
    FinalRequest,
    NullSpace,
    StructureRequest,
    Tangent,
)
from ..._result import Prior
from ..._solver.context import SolveContext
from ..._solver.model import Estimate
from ..._solver.suspects import find_unexplained_nodes
from .pooling import SharedFit, fit_shared_coefficients


def remove_probes(model: ColumnModel) -> ColumnModel:
    return replace(model, probes=model.probes[:, :0])


def fit_all_columns(
    context: SolveContext, request: FactorRequest, node_weights: Array | None = None
) -> SharedFit:
    model = create_plain_model(request.model.basis) if request.tangent else request.model
    prior = KernelPrior.from_model(model, context.config, context.layout.epsilon)
    return fit_shared_coefficients(context, request, prior, node_weights)


def fit_tangent(
    context: SolveContext, model: ColumnModel, fit: SharedFit, direction: Array
) -> tuple[Tangent, SharedFit]:
    """Return the shared coefficients with which U best reproduces a move along a direction."""
    tangent = Tangent(direction, fit.pooled.B[:, : model.rank])
    request = FactorRequest(remove_probes(model), FULL_BATCH, tangent)
    return tangent, fit_all_columns(context, request, fit.node_weights)


def compute_shared_drift(
    context: SolveContext, model: ColumnModel, fit: SharedFit, direction: Array
) -> Drift:
    tangent, fitted = fit_tangent(context, model, fit, direction)
    transform = context.coordinator.units.transform
    return Drift.from_tangent(model, direction, tangent.coefficients, fitted.pooled.B, transform)


def _find_structured_nodes(context: SolveContext, model: ColumnModel, fit: SharedFit) -> Array:
    """Return the nodes whose residual is large and has a direction: they measure another X."""
    config, (losses, nodes) = context.config, fit.losses
    limit = max(
        config.outlier_distance_ratio * upper_median(losses),
        config.misfit_ratio * context.exact_residual,
    )
    node_mask = np.zeros(context.layout.node_count)
    node_mask[nodes] = (losses > limit) & (losses <= config.unexplained_residual)
    if not node_mask.any():
        return nodes[:0]
    request = StructureRequest(remove_probes(model), fit.pooled.B[:, : model.rank], node_mask)
    structure, nodes = context.coordinator.send_request(request)["structure"]
    return nodes[(structure > config.structure_threshold) & (node_mask[nodes] > 0)]


def _convert_prior(model: ColumnModel, R: Array, noise_unit: float) -> Prior | None:
    if not model.prior_factor.size:
        return None
    return Prior(R @ model.prior_mean, R @ model.prior_factor, model.noise * noise_unit)


def create_local_estimate(
    context: SolveContext, model: ColumnModel, null_space: NullSpace | None, noise_unit: float
) -> Estimate:
    """Have each node fit and keep its own columns."""
    replies = context.coordinator.send_request(FinalRequest(model, null_space))
    U, R = final.factorize_basis(model, context.coordinator.units)
    return Estimate(
        U=U,
        B=R[:, :0],
        prior=_convert_prior(model, R, noise_unit),
        residual=float(upper_median(replies["loss"].values)),
        undetermined_columns=np.empty(0, int),
        undetermined_fraction=float(upper_median(replies["unsolved"].values)),
        faulty_nodes=find_unexplained_nodes(replies["loss"], context.config),
    )


def create_shared_estimate(
    context: SolveContext,
    model: ColumnModel,
    fit: SharedFit,
    null_space: NullSpace | None,
    noise_unit: float,
    undetermined_mask: Array | bool = False,
) -> Estimate:
    layout, config, (B, statistics, sums, block_weights, *_) = (
        context.layout,
        context.config,
        fit.pooled,
    )
    mask = np.zeros(layout.q, bool) | undetermined_mask
    doubtful = final.find_doubtful_columns(statistics, model.rank, config)
    eigenvalues = compute_min_eigenvalues(
        fit.factors.values[:, doubtful], block_weights[:, doubtful], layout.parts * model.rank
    )
    mask[doubtful] |= eigenvalues <= config.singular_eigenvalue
    if model.prior_factor.size:
        noise = compute_residual_levels(sums, layout.epsilon)[1]
        mask |= final.find_misfits(statistics, noise, config, layout.epsilon)
    if null_space:
        drift = compute_shared_drift(context, model, fit, null_space.direction)
        mask |= drift.find_moved_columns(null_space)
    U, R = final.factorize_basis(model, context.coordinator.units)
    faulty_nodes = find_unexplained_nodes(fit.losses, config)
    return Estimate(
        U=U,
        B=R @ final.clear_zero_columns(B[:, : model.rank], statistics, layout.epsilon).T,
        prior=_convert_prior(model, R, noise_unit),
        residual=float(upper_median(fit.losses.values)),
        undetermined_columns=np.flatnonzero(mask),
        undetermined_fraction=float(mask.mean()),
        faulty_nodes=np.r_[faulty_nodes, _find_structured_nodes(context, model, fit)],
    )
