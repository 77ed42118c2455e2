"""The server's estimates of the samples' mean, and of their variance within a subspace."""

from typing import NamedTuple

import numpy as np

from .._base.linalg import adjoint, real_rows, upper_median
from .._base.types import Array
from .._protocol.coordinator import Coordinator, select_complete_replies
from .._protocol.messages import ScaleRequest
from .._protocol.transport import Reply
from ..aggregators._rules import Aggregator
from .messages import CenterRequest, SpectrumRequest

_MAX_LOG_RATIO = 70.0  # of a node's variance to the median: an outlier still, and safe to square
_MIN_VARIANCE_FRACTION = (
    1e-15  # of the total variance; a direction with less holds only rounding error
)
_MAX_PASSES = 8  # each resolves about two more orders of magnitude of the spectrum
_CONVERGED_VARIANCE_RATIO = (
    0.5  # a pass that leaves each direction this much of its variance is the last
)


class Components(NamedTuple):
    """A basis in order of falling variance."""

    U: Array
    variances: Array
    ratios: Array  # of each variance to the total
    log_total_variance: float  # in range at any scale of the samples


def request_median_scale(coordinator: Coordinator) -> float:
    """Return a unit in which the honest samples are at most about 1."""
    return float(upper_median(coordinator.send_request(ScaleRequest())["scale"].values)) or 1.0


def center_samples(coordinator: Coordinator) -> tuple[Reply, float]:
    """Have each node subtract its own mean, and return the means and their unit.

    A shared mean would let Byzantine nodes add any direction to every honest covariance.
    The variance between the means is estimated separately, in `between_nodes`.
    """
    unit = request_median_scale(coordinator)
    return coordinator.send_request(CenterRequest(unit))["mean"], unit


def add_covariance(coordinator: Coordinator, factor: Array, unit: float) -> None:
    """Have each node add the outer product of an (n, k) factor, in `unit`, to its covariance."""
    coordinator.send_request(CenterRequest(unit, factor))


def aggregate_means(
    aggregator: Aggregator, means: Reply, unit: float, components: Components
) -> Array:
    """Combine the means, compared in standard deviations along each component and off them all."""
    U, ratios, vectors = components.U, components.ratios, means.values[:, :, 0]
    along = vectors @ U.conj()
    deviations = np.sqrt(np.maximum([*ratios, 1 - ratios.sum()], _MIN_VARIANCE_FRACTION))
    points = np.hstack([along / deviations[:-1], (vectors - along @ U.T) / deviations[-1]])
    with np.errstate(over="ignore"):  # an attack can move a plain mean out of range
        return _compute_weights(aggregator, points, means.nodes) @ vectors * unit


def _compute_weights(aggregator: Aggregator, points: Array, nodes: Array) -> Array:
    """Weigh offsets from the median, since a large common part would hide the differences."""
    rows = real_rows(points)
    return aggregator(Reply(rows - upper_median(rows), nodes)).weights[nodes]


def compute_ordered_components(
    coordinator: Coordinator, aggregator: Aggregator, U: Array
) -> Components:
    """Rotate U within its span to the principal axes of the aggregated covariance."""
    replies = coordinator.send_request(SpectrumRequest(U))
    (grams, nodes), (logs, _) = select_complete_replies(replies, ("gram", "log_variance"))
    log_unit = upper_median(logs)
    totals = np.exp(np.minimum(logs - log_unit, _MAX_LOG_RATIO))
    covariances = (grams + adjoint(grams)) * (totals / 2)[:, None, None]
    values, axes, total = _compute_principal_axes(aggregator, Reply(covariances, nodes), totals)
    with np.errstate(all="ignore"):  # the squares of the samples may be out of range
        variances = np.exp(np.log(values) + log_unit)
    total = max(total, values.sum())
    return Components(
        _normalize_signs(U @ axes), variances, values / total, float(np.log(total) + log_unit)
    )


def _compute_principal_axes(
    aggregator: Aggregator, covariances: Reply, totals: Array
) -> tuple[Array, Array, float]:
    """Return the aggregate's eigenvalues, falling, their vectors, and the total variance.

    The covariances are compared with each axis at a variance of 1. Otherwise an error that is small
    beside the strongest component could swamp the weak ones.
    """
    stack, nodes = covariances
    axes = np.eye(stack.shape[1], dtype=stack.dtype)
    median_variances = _compute_median_variances(stack)
    for _ in range(_MAX_PASSES):
        scales = np.sqrt(np.outer(median_variances, median_variances))
        points = np.column_stack([(stack / scales).reshape(len(stack), -1), totals])
        weights = _compute_weights(aggregator, points, nodes)
        values, rotation = np.linalg.eigh(np.einsum("l,lij->ij", weights, stack))
        values, rotation = values[::-1], rotation[:, ::-1]
        axes, stack = axes @ rotation, adjoint(rotation) @ stack @ rotation
        previous_variances, median_variances = median_variances, _compute_median_variances(stack)
        if (
            np.sort(median_variances) > _CONVERGED_VARIANCE_RATIO * np.sort(previous_variances)
        ).all():
            break
    return np.maximum(values, 0), axes, max(float(weights @ totals), _MIN_VARIANCE_FRACTION)


def _compute_median_variances(covariances: Array) -> Array:
    return np.maximum(upper_median(covariances.diagonal(0, 1, 2).real), _MIN_VARIANCE_FRACTION)


def _normalize_signs(U: Array) -> Array:
    """Make the largest entry of each column real and positive."""
    largest = U[abs(U).argmax(axis=0), np.arange(U.shape[1])]
    return U * (abs(largest) / largest)
