"""The nodes' mean covariance, in which no minority can inflate a direction.

Such a direction is the one in which an honest node falls furthest below the mean.
"""

from contextlib import suppress

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from .._base.linalg import adjoint, gaussian, upper_median
from .._base.types import Array
from .._config import MAX_BYZANTINE_FRACTION
from .._protocol.transport import Reply
from .._solver.context import SolveContext


def _find_deficit_direction(
    context: SolveContext, factor: tuple[Array, bool], mean: Array
) -> Array:
    """Return the direction in which the factored matrix is smallest beside the mean."""
    direction = gaussian(context.rng, mean.shape[:1], mean.dtype)
    for _ in range(context.config.power_iteration_count):
        direction = cho_solve(factor, mean @ direction, check_finite=False)
        direction /= abs(direction).max()
    return direction / np.linalg.norm(direction)


def _weigh_covariances(
    context: SolveContext, sent: Array, shares: Array, ridge: float
) -> tuple[Array, Array]:
    """Return the nodes' weights, before and after a cut for inflating what most nodes measure."""
    config, factors = context.config, {}
    for node, covariance in enumerate(sent):
        with suppress(np.linalg.LinAlgError):  # no data has an indefinite covariance
            factors[node] = cho_factor(covariance, check_finite=False)
    sizes = sent.trace(0, 1, 2).real
    weights = shares * np.isin(np.arange(len(sent)), list(factors))
    weights *= np.minimum(
        config.block_variance_ratio * upper_median(sizes) / np.maximum(sizes, ridge), 1
    )
    initial_weights = weights
    for _ in range(len(sent) if factors else 0):
        mean = np.tensordot(weights / weights.sum(), sent, 1)
        references = context.rng.permutation(list(factors))[: config.reference_node_count]
        directions = np.column_stack(
            [_find_deficit_direction(context, factors[node], mean) for node in references]
        )
        variances = np.einsum("lik,ik->lk", sent @ directions, directions.conj()).real
        medians = upper_median(variances)
        limits = config.block_variance_ratio * medians * weights.sum()
        is_inflated = (medians > 2 * ridge) & (weights @ variances > limits)
        if not is_inflated.any():
            break
        weights = weights / np.maximum(variances / medians, 1)[:, is_inflated].max(axis=1)
    return initial_weights, weights


def compute_agreed_spectrum(context: SolveContext, reply: Reply) -> tuple[Array, Array]:
    """Return the eigenvalues, ascending and 0 for an unmeasured direction, and the eigenvectors."""
    config, layout = context.config, context.layout
    sent, weights = (
        (reply.values + adjoint(reply.values)) / 2,
        layout.shard_sizes[reply.nodes] * 1.0,
    )
    resolution = max(
        config.misfit_ratio * np.finfo(float).eps, config.misfit_ratio * layout.epsilon**2
    )
    initial_weights = weights
    if len(sent) > 2:
        ridge = (
            resolution * sent.shape[1] * float(upper_median(abs(sent).max(axis=(1, 2)))) + 1e-300
        )
        shares = np.minimum(weights, config.block_variance_ratio * upper_median(weights))
        initial_weights, weights = _weigh_covariances(
            context, sent + ridge * np.eye(sent.shape[1]), shares, ridge
        )
    values, axes = np.linalg.eigh(np.tensordot(weights / (weights.sum() + 1e-300), sent, 1))
    if not values[-1] > 0:
        return np.ones(len(values)), axes
    if len(sent) > 2 and initial_weights.any():
        # Along an axis that some honest node does not measure, the cut would magnify the others.
        variances = np.einsum("lik,ik->lk", sent @ axes, axes.conj()).real
        low_variances = np.sort(variances, axis=0)[int(MAX_BYZANTINE_FRACTION * len(sent))]
        is_rare = config.misfit_ratio * low_variances < values
        uncut = initial_weights @ variances / initial_weights.sum()
        is_rare &= np.maximum(values, uncut) > resolution * values[-1]
        min_values = np.maximum(uncut, values[-1] / layout.measurement_count)  # as from one row
        values = np.where(is_rare, np.maximum(values, min_values), values)
        order = values.argsort()
        values, axes = values[order], axes[:, order]
    return values * (values > resolution * values[-1]), axes
