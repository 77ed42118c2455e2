"""A node's part in a round."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from .._backends.interface import LocalFit, Prior, SweepInput
from .._backends.moments import FitMoments
from .._base.types import Array
from .._kernels.blocks.records import WEIGHT
from .._kernels.round.moments import compute_residual_levels, compute_spreads, sum_excess_leverages
from .._protocol.layout import Layout
from .._protocol.messages import (
    EMPTY,
    BatchSpec,
    ColumnModel,
    FactorRequest,
    LocalStepRequest,
    PublishedGradientRequest,
    SharedStepRequest,
)
from .calibration import CalibratedShard, count_rows
from .spectral import compute_squares

Replies = dict[str, Array]


def create_plain_model(basis: Array) -> ColumnModel:
    """Return the model of plain least squares, with no prior and no outliers."""
    return ColumnModel(basis, basis[:, :0], EMPTY.ravel(), EMPTY)


def create_prior(
    node: CalibratedShard, model: ColumnModel, layout: Layout, is_mini_batch: bool = False
) -> Prior:
    shard = node.shard
    return Prior.from_model(
        model, shard.config, shard.epsilon, layout.information_ratio, is_mini_batch
    )


def _name_steps(gradients: Array, images: Array) -> Replies:
    """Return the steps of U and the images of the probes, unless they have no columns."""
    if gradients.size and images.size:
        return {"gradient": gradients, "probe": images}
    return {"gradient": gradients} if gradients.size else {"probe": images} if images.size else {}


def _create_next_fold(node: CalibratedShard, basis: Array, spec: BatchSpec) -> SweepInput:
    return node.create_sweep(basis, replace(spec, fold=spec.fold + 1))


def reply_published_gradient(
    node: CalibratedShard, request: PublishedGradientRequest, layout: Layout
) -> Replies:
    """Return the gradient over the number of measurements, and B B^H over that of columns."""
    shard, sweep = node.shard, node.create_sweep(request.basis, request.batch)
    is_split = request.batch.fold_count > 1
    prior = create_prior(node, create_plain_model(request.basis), layout)
    fit = shard.backend.fit_blocks(sweep, prior, with_gradient=not is_split)
    shard.check_finite(fit.statistics, sweep)
    gradient, loss = fit.gradient, compute_residual_levels(fit.sums, shard.epsilon)[0]
    if gradient is None:
        sweep = _create_next_fold(node, request.basis, request.batch)
        gradient = shard.backend.compute_gradients(sweep, fit.B, fit.B)[0]
        shard.check_finite(gradient, sweep)
        residuals = shard.backend.compute_residuals(sweep, fit.B)[0]
        losses = compute_squares(replace(sweep, y=residuals, gains=np.ones_like(sweep.gains)))[1]
        loss = np.sqrt(losses / (compute_squares(sweep)[1] + 1e-300))
    coefficients = [fit.B[first:last] for first, last in pairwise(sweep.batch.bounds.tolist())]
    return {
        "gradient": gradient / count_rows(sweep)[:, None, None],
        "gram": np.array([B.T.dot(B.conj()) / len(B) for B in coefficients]),
        "loss": loss,
    }


def reply_local_step(
    node: CalibratedShard,
    request: LocalStepRequest,
    layout: Layout,
    sweep: SweepInput,
    fit: LocalFit,
    moments: FitMoments,
) -> Replies:
    model, gradient = request.model, fit.gradient
    if gradient is None:  # under sample splitting, the gradient has rows of its own
        held_out = _create_next_fold(node, model.extended_basis, request.batch)
        multipliers = fit.B * fit.statistics[:, WEIGHT, None]
        limits = np.full(len(fit.B), create_prior(node, model, layout).likelihood.outlier_limit)
        gradient = node.shard.backend.compute_gradients(held_out, fit.B, multipliers, limits)[0]
        factors = moments.dof * np.diff(sweep.batch.bounds) / count_rows(held_out)
        gradient = node.shard.check_finite(gradient, held_out) * factors[:, None, None]
    if request.batch.size:
        leverages = np.zeros(len(moments.loss))
    else:
        leverages = sum_excess_leverages(
            fit.B, fit.statistics, sweep.batch.bounds, model.energies, model.fixed_column_count,
            layout.n, layout.q,
        )  # fmt: skip
    steps, rank = node.transform_gradients(gradient) @ moments.preconditioner, model.rank
    return _name_steps(steps[..., :rank].copy(), steps[..., rank:].copy()) | {
        "gram": moments.gram,
        "score": moments.score,
        "loss": moments.loss,
        "noise": moments.noise,
        "spread": moments.spread,
        "dof": moments.dof,
        "penalty": moments.penalty,
        "leverage": leverages,
    }


def tile_coefficients(node: CalibratedShard, B: Array) -> Array:
    """Return the same (columns, r) coefficients for each local node's blocks."""
    return np.concatenate([B] * node.shard.node_count)


def predict_measurements(node: CalibratedShard, basis: Array, B: Array) -> Array:
    """Return each block's A basis b in the agreed units, laid out like y."""
    sweep = replace(node.create_sweep(basis), gains=node.gains * [1, 0], row_weights=None)
    return -node.shard.backend.compute_residuals(sweep, B)[0]


def compute_outlier_roots(
    node: CalibratedShard, model: ColumnModel, B: Array, limit: float
) -> Array:
    """Return the row weights, times the root of the weight that each row has as an outlier."""
    sweep = node.create_sweep(model.basis)
    residuals = node.shard.backend.compute_residuals(replace(sweep, row_weights=None), B)[0]
    weights = np.ones_like(residuals.real) if sweep.row_weights is None else sweep.row_weights
    squares = np.maximum(abs(residuals * weights).astype(float) ** 2, limit)
    return weights * (limit / squares).astype(weights.dtype) if limit < np.inf else weights


def reply_factors(
    node: CalibratedShard, request: FactorRequest, layout: Layout, sweep: SweepInput, prior: Prior
) -> Replies:
    shape = request.get_reply_shapes(layout)["factors"]
    factors, row_counts = node.shard.backend.factorize_blocks(sweep, prior, shape[-1])
    node.shard.check_finite(factors, sweep)
    row_counts = row_counts.reshape(-1, shape[0])
    return {"factors": factors.reshape(-1, *shape), "row_counts": row_counts}


def reply_shared_step(
    node: CalibratedShard, request: SharedStepRequest, sweep: SweepInput
) -> Replies:
    row_counts, rank = count_rows(sweep), request.model.rank
    gradients, root_sums = node.shard.backend.compute_gradients(
        sweep,
        tile_coefficients(node, request.coefficients),
        tile_coefficients(node, request.multipliers),
        tile_coefficients(node, request.outlier_limits),
    )
    gradients /= row_counts[:, None, None]
    steps = node.transform_gradients(gradients)
    return _name_steps(steps[..., :rank].copy(), steps[..., rank:].copy()) | {
        "spread": compute_spreads(root_sums, row_counts, sweep.parts)
    }
