"""Agree on a scale for X, and on coordinates in which the features are uncorrelated."""

from dataclasses import replace
from math import ceil, log
from typing import NamedTuple

import numpy as np

from .._base.linalg import gaussian, real_rows, upper_median
from .._base.types import Array
from .._protocol import messages
from .._protocol.layout import Layout
from .._protocol.transform import IDENTITY, FeatureTransform, Units
from .._protocol.transport import Reply
from .._solver.batch_size import predict_decrease
from .._solver.context import SolveContext
from .._solver.identifiability import compute_decay_goal
from ..aggregators._bases import mean_of_agreeing
from ..aggregators._spread import Spread
from .covariance import compute_agreed_spectrum


class Survey(NamedTuple):
    """What most nodes report of their rows."""

    is_correlated: bool
    is_uneven: bool
    is_preconditioned: bool
    gain: float
    dispersion: float  # by which noise in proportion to the rows would inflate a back-projection


def compute_filter_weights(reply: Reply, layout: Layout) -> Array:
    if len(reply.nodes) == 1:
        return np.ones(1)
    return Spread.of(real_rows(reply.values), layout.shard_sizes[reply.nodes]).weights()


def compute_filtered_mean(reply: Reply, layout: Layout) -> Array:
    """Return the default aggregate of some replies, whatever rule the user chose for the step."""
    if len(reply.nodes) == 1:
        return reply.values[0]
    rows = reply.values.reshape(len(reply.nodes), -1)
    return compute_filter_weights(reply, layout).dot(rows).reshape(reply.values.shape[1:])


def agree_on_scale(context: SolveContext) -> None:
    """Leave the features and the rows as they are."""
    scales = context.coordinator.send_request(messages.ScaleRequest())["scale"].values
    context.coordinator.units = Units(float(upper_median(scales)) or 1.0)


def _run_survey(context: SolveContext, transform: FeatureTransform) -> Survey:
    """Adopt a transform, and the scale that goes with it."""
    coordinator = context.coordinator
    coordinator.units = Units(transform=transform, equalizes_rows=True)
    replies = coordinator.send_request(messages.SurveyRequest())
    scale, gain = (float(upper_median(replies[kind].values)) or 1.0 for kind in ("scale", "gain"))
    is_correlated, is_uneven, is_preconditioned = (
        2 * upper_median(replies["features"].values) > 1
    ).tolist()
    coordinator.units = replace(coordinator.units, scale=scale)
    coordinator.passes += is_uneven / 2  # such nodes measure the size of every row
    coordinator.bytes_sent += context.layout.node_count * transform.nbytes
    dispersion = max(float(upper_median(replies["dispersion"].values)), 1.0)
    return Survey(is_correlated, is_uneven, is_preconditioned, gain, dispersion)


def find_isotropic_nodes(context: SolveContext, allowed_nodes: Array | None = None) -> Array:
    """Return the nodes on which descent on ||A x||^2 is as fast as for a Gaussian A, or none.

    Their rows measure no direction of the features weakly or not at all, and do not repeat.
    """
    layout, config = context.layout, context.config
    row_count = layout.n * max(config.isotropy_rows_per_feature, layout.node_count)
    row_count = max(row_count, ceil(layout.exchange_cost / layout.n))
    # Byzantine nodes can slow the descent in proportion to the sampling error of a batch.
    for growth in (1, config.batch_growth):
        size = ceil(growth * row_count / layout.measurement_count * layout.max_column_count)
        batch = messages.BatchSpec(size=size if 2 * size <= layout.max_column_count else 0)
        nodes = _test_isotropy(context, batch, allowed_nodes)
        if nodes.size or not batch.size or layout.node_count <= 2:
            break
    return nodes


def _test_isotropy(
    context: SolveContext, batch: messages.BatchSpec, allowed_nodes: Array | None
) -> Array:
    coordinator, layout, config = context.coordinator, context.layout, context.config
    variance = layout.n / (batch.get_fraction(layout) * layout.measurement_count)
    rate = config.isotropy_decrease_ratio * min(predict_decrease(variance), 1)
    vectors = gaussian(context.rng, (layout.n, config.isotropy_probe_count), layout.dtype)
    vectors = coordinator.units.transform.remove_null_space(vectors)
    goal = log(compute_decay_goal(vectors.shape, vectors.shape[1], config))
    is_used = np.zeros(layout.node_count, bool)
    decay, limit = 0.0, config.sufficient_decrease_ratio
    aggregations = {"gram_product": lambda reply: compute_filtered_mean(reply, layout)}
    while goal < decay <= limit and variance < 1:
        vectors = vectors * (vectors.size**0.5 / (np.linalg.norm(vectors) + 1e-300))
        request = messages.GramRequest(vectors, batch)
        reply = coordinator.send_request(request, aggregations, requires_all_nodes=False)[
            "gram_product"
        ]
        reply = reply if allowed_nodes is None else reply.select_nodes(allowed_nodes)
        if not len(reply.nodes):
            break
        weights = compute_filter_weights(reply, layout)
        is_used[reply.nodes] |= weights > 0
        product = (weights @ reply.values.reshape(len(weights), -1)).reshape(vectors.shape)
        product = coordinator.units.transform.remove_null_space(product)
        length = np.vdot(product, vectors).real / (np.vdot(product, product).real + 1e-300)
        vectors = vectors - length * product
        decay += log(np.vdot(vectors, vectors).real / vectors.size + 1e-300) / 2
        limit -= rate
        batch = replace(batch, offset=(batch.offset + batch.size) % layout.max_column_count)
    return np.flatnonzero(is_used & (decay <= goal))


def _compute_feature_scales(deviations: Array, layout: Layout) -> Array:
    """Return factors that give each feature a variance of about 1."""
    medians = upper_median(deviations)
    if not medians.any():
        return np.ones(layout.n)
    # The nodes that measure a feature which most do not may set its scale, but not magnify it.
    least = np.median(medians[medians > 0]) / layout.measurement_count**0.5
    means = np.sqrt(np.mean(deviations**2, axis=0))
    return 1 / np.where(medians > 0, medians, np.maximum(means, least))


def _estimate_whitening(context: SolveContext) -> FeatureTransform:
    coordinator, layout, config, n = (
        context.coordinator,
        context.layout,
        context.config,
        context.layout.n,
    )
    is_complete = (
        n <= config.max_covariance_size
        and layout.node_count * n * n <= config.max_covariance_entries
    )
    side = n if is_complete else min(config.principal_count, n)
    row_count = max(config.sketch_rows_per_feature * side, config.min_sketch_entries // n)
    size = max(row_count // layout.node_count, 2 * side)
    deviations = coordinator.send_request(messages.DeviationRequest(size))["deviations"].values
    scales, basis = _compute_feature_scales(deviations, layout), messages.EMPTY
    if not is_complete:
        start = gaussian(context.rng, (n, side), layout.dtype)
        bases, nodes = coordinator.send_request(messages.PrincipalRequest(size, scales, start))[
            "basis"
        ]
        basis = mean_of_agreeing(bases, layout.shard_sizes[nodes])[0]
    reply = coordinator.send_request(messages.CovarianceRequest(size, scales, basis))["covariance"]
    values, axes = compute_agreed_spectrum(context, reply)
    if not is_complete:  # the other directions keep their variance of about 1
        return FeatureTransform(scales, basis @ axes, 1 / np.sqrt(np.maximum(values, 1)))
    # Whitening a spectrum that is no wider than the sketch's own noise would only add that noise.
    spread = (config.max_alignment_ratio * n / (size * layout.node_count)) ** 0.5
    is_flat = values[-1] * max(1 - spread, 0) ** 2 < values[0] * (1 + spread) ** 2
    if is_flat and (layout.shard_sizes > size).all():
        return replace(IDENTITY, scales=scales)
    stretches = (values > 0) / np.sqrt(np.where(values > 0, values, 1))
    return FeatureTransform(scales, axes, stretches, int(np.count_nonzero(values == 0)))


def agree_on_units(context: SolveContext) -> tuple[Survey, Array]:
    """Whiten the features unless the rows are isotropic. Return the survey, and those nodes."""
    survey, no_nodes = _run_survey(context, IDENTITY), np.empty(0, int)
    if survey.is_preconditioned:
        return survey, no_nodes
    if not survey.is_correlated and (nodes := find_isotropic_nodes(context)).size:
        return survey, nodes
    for _ in range(2):  # uneven rows distort the first estimate
        survey = _run_survey(context, _estimate_whitening(context))
        if not survey.is_uneven:
            break
    return survey, no_nodes if survey.is_correlated else find_isotropic_nodes(context)
