"""The published initialisations. Each asks the nodes about their back-projections."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._base.linalg import gaussian, orthonormal, upper_median
from .._base.types import Array
from .._node.spectral import TRUNCATION_RATIO
from .._protocol.coordinator import Coordinator
from .._protocol.layout import Layout
from .._protocol.messages import BasisRequest, BatchSpec, EnergyRequest, PowerRequest
from .._protocol.transport import Aggregation, Reply
from .._solver.context import SolveContext
from ..aggregators._bases import mean_of_agreeing, nearest_to_median

_POWER_ITERATIONS = 15


def count_folds(layout: Layout, rank: int, sample_splitting: bool | int, max_iter: int) -> int:
    """Return how many folds to cut every node's rows into; 1 means no sample splitting."""
    if not sample_splitting:
        return 1
    rounds = int(sample_splitting)
    if isinstance(sample_splitting, bool | np.bool_):
        # As many rounds as leave each fold enough for a good step.
        by_rows = layout.min_rows // (4 * rank)
        by_total = layout.measurement_count // (6 * layout.n * (rank + 2))
        rounds = max(min((min(by_rows, by_total) - 1) // 2, max_iter), 1)
    folds = 2 * rounds + 1
    if layout.min_rows // folds <= rank:
        raise ValueError(
            f"sample splitting over {rounds} round(s) cuts each node's rows into {folds} folds, so "
            f"rank {rank} needs {folds * (rank + 1)} rows a node, and one has {layout.min_rows}"
        )
    return folds


def run_power_method(
    coordinator: Coordinator,
    request: PowerRequest,
    group_count: int,
    iteration_count: int,
    aggregate: Aggregation | None = None,
) -> Array:
    """Run the federated power method in each group, and return the (groups, n, r) bases.

    The nodes' replies are summed, which is not safe under attack, unless `aggregate` is given.
    """
    groups = coordinator.layout.assign_groups(group_count)

    def sum_groups(reply: Reply) -> Array:
        return np.tensordot(np.arange(group_count)[:, None] == groups[reply.nodes], reply.values, 1)

    aggregate = aggregate or sum_groups
    products: Any = ("project", "lift") if coordinator.layout.has_shared_columns else ("both",)
    vectors = request.vectors.repeat(group_count, axis=0)
    for _ in range(iteration_count):
        for product in products:
            request = replace(request, product=product, vectors=vectors)
            reply = coordinator.send_request(request, {"power": aggregate})["power"]
            total = aggregate(reply).reshape(group_count, *reply.values.shape[1:])
            vectors = total / (abs(total).max(axis=(1, 2), keepdims=True) + 1e-300)
        vectors = orthonormal(vectors)
    return vectors


def combine_node_bases(
    coordinator: Coordinator, request: BasisRequest, uses_median: bool = False
) -> Array:
    """Return the filtered mean of the nodes' own bases, or the one nearest their median."""

    def aggregate(reply: Reply) -> Array:
        if uses_median:
            return nearest_to_median(reply.values)[0]
        return mean_of_agreeing(reply.values, coordinator.layout.shard_sizes[reply.nodes])[0]

    return aggregate(coordinator.send_request(request, {"basis": aggregate})["basis"])


def compute_spectral_basis(context: SolveContext, rank: int, fold_count: int) -> Array:
    """Return the top directions of the truncated back-projections, found as `init` names."""
    coordinator, layout, options = context.coordinator, context.layout, context.options
    batch, start = (
        BatchSpec(fold_count=fold_count),
        gaussian(context.rng, (layout.n, rank), layout.dtype),
    )
    energies = coordinator.send_request(EnergyRequest(batch))["energy"].values
    truncation = TRUNCATION_RATIO * float(upper_median(energies)) + 1e-300
    request = PowerRequest("both", start[None], batch, truncation)
    if options.init == "power":
        return run_power_method(coordinator, request, 1, _POWER_ITERATIONS)[0]
    uses_median = options.init == "subspace_median"
    if uses_median and options.groups:
        bases = run_power_method(coordinator, request, options.groups, _POWER_ITERATIONS)
        return nearest_to_median(bases)[0]
    return combine_node_bases(coordinator, BasisRequest(start, batch, truncation), uses_median)
