"""The server's part in federated PCA. Each method returns a basis, and flags outlying nodes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._base.linalg import orthonormal, upper_median
from .._base.types import Array
from .._models.spectral import run_power_method
from .._protocol.coordinator import Coordinator
from .._protocol.messages import BasisRequest, PowerRequest
from .._protocol.transform import Units
from .._protocol.transport import Reply
from ..aggregators._bases import (
    compute_consensus_basis,
    compute_largest_sines,
    compute_relative_errors,
    select_median_basis,
)
from ..aggregators._rules import Aggregator
from ..aggregators._spread import OUTLIER_DISTANCE_RATIO
from .moments import request_median_scale

_MAX_ERROR_RATIO = 30.0  # times the median sine; a basis so far off is a suspect at any angle
_SINE_OF_45 = 0.5**0.5  # beyond it, a direction is more outside the subspace than inside

_Rule = Callable[[Array, Array], tuple[Array, Array]]
_RULES: dict[str, _Rule] = {
    "auto": compute_consensus_basis,
    "subspace_median": lambda bases, shard_sizes: select_median_basis(bases),
}
BASIS_METHODS = tuple(_RULES)
METHODS = (*BASIS_METHODS, "power", "resilient_power")


class Estimate(NamedTuple):
    """A subspace, with each node's weight in it and whether it is an outlier."""

    U: Array
    weights: Array
    outlying: Array


def estimate(
    coordinator: Coordinator, probe: Array, method: str, groups: int | None, iterations: int
) -> Estimate:
    """Find the principal subspace, of the rank of the (1, n, r) probe."""
    if method in _RULES and not groups:
        return _estimate_from_nodes(coordinator, BasisRequest(probe[0]), _RULES[method])
    coordinator.units = Units(request_median_scale(coordinator))
    request = PowerRequest("both", orthonormal(probe))
    if groups:
        return _estimate_from_groups(coordinator, request, _RULES[method], groups, iterations)
    return _estimate_by_power_method(coordinator, request, method == "resilient_power", iterations)


def _combine_bases(rule: _Rule, reply: Reply, shard_sizes: Array) -> Estimate:
    """Combine the bases that were sent, out of one for each shard size."""
    weights, outlying = np.zeros(len(shard_sizes)), np.zeros(len(shard_sizes), bool)
    bases, shard_sizes = orthonormal(reply.values), shard_sizes[reply.nodes]
    U, weights[reply.nodes] = rule(bases, shard_sizes)
    sines = compute_largest_sines(U, bases)
    errors = compute_relative_errors(sines, shard_sizes)
    max_ratios = np.where(
        2 * shard_sizes < upper_median(shard_sizes),
        2 * OUTLIER_DISTANCE_RATIO,
        OUTLIER_DISTANCE_RATIO,
    )  # small shards vary more
    outlying[reply.nodes] = (errors > _MAX_ERROR_RATIO) | (
        (errors > max_ratios) & (sines > _SINE_OF_45)
    )
    return Estimate(U, weights, outlying)


def _estimate_from_nodes(coordinator: Coordinator, request: BasisRequest, rule: _Rule) -> Estimate:
    shard_sizes = coordinator.layout.shard_sizes

    def combine(reply: Reply) -> Array:
        return rule(reply.values, shard_sizes[reply.nodes])[0]

    return _combine_bases(
        rule, coordinator.send_request(request, {"basis": combine})["basis"], shard_sizes
    )


def _estimate_from_groups(
    coordinator: Coordinator, request: PowerRequest, rule: _Rule, groups: int, iterations: int
) -> Estimate:
    """Run a power method in each group. A group's members inherit its weight and outlier flag."""
    group, shard_sizes = coordinator.layout.assign_groups(groups), coordinator.layout.shard_sizes
    totals = np.bincount(group, shard_sizes)
    bases = run_power_method(coordinator, request, groups, iterations)
    U, weights, outlying = _combine_bases(rule, Reply(bases, np.arange(groups)), totals)
    return Estimate(U, (weights / totals)[group] * shard_sizes, outlying[group])


def _estimate_by_power_method(
    coordinator: Coordinator, request: PowerRequest, resilient: bool, iterations: int
) -> Estimate:
    """Run one power method, on the mean or the geometric median of the covariances times U."""
    layout = coordinator.layout
    aggregator = Aggregator("geometric_median" if resilient else "mean", layout)
    relative = layout.shard_sizes / np.median(layout.shard_sizes)
    weights = np.zeros(layout.node_count)

    def combine(reply: Reply) -> Array:
        per_sample = reply.values / relative[reply.nodes, None, None]
        aggregate = aggregator(Reply(per_sample, reply.nodes))
        weights[:] = aggregate.weights
        return aggregate.value

    U = run_power_method(coordinator, request, 1, iterations, combine)[0]
    return Estimate(U, weights, np.zeros(layout.node_count, bool))
