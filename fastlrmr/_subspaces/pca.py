"""The public federated PCA."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .._base.arrays import convert_to_double
from .._base.labels import Labels, check_label_order, get_axis_labels
from .._base.linalg import gaussian
from .._base.threads import serial_blas
from .._base.types import Array, Seed
from .._base.validation import check_choice, check_count, check_flag
from .._pca import PCAResult
from .._protocol.coordinator import Coordinator
from .._protocol.layout import Layout
from ..aggregators._rules import Aggregator
from ..attacks._adversary import Adversary, check_adversary
from . import pca_methods as pca
from .between_nodes import estimate_between_nodes
from .moments import (
    Components,
    add_covariance,
    aggregate_means,
    center_samples,
    compute_ordered_components,
)
from .sample_nodes import SampleNodes


def federated_pca(
    shards: Iterable[ArrayLike],
    rank: int,
    *,
    center: bool = False,
    method: Literal["auto", "subspace_median", "power", "resilient_power"] = "auto",
    groups: int | None = None,
    adversary: Adversary | None = None,
    iterations: int = 30,
    seed: Seed = 0,
    n_threads: int | None = None,
) -> PCAResult:
    """Find the principal components of samples that are spread over nodes, some of them Byzantine.

    Parameters
    ----------
    shards : list of L arrays of shape (samples, n), or array of shape (L, samples, n)
        One for each node, with a sample in each row. Real or complex, of any scale and length.
    rank : int
        The number of components.
    center : bool
        Estimate the mean robustly, and find the components of the variance about it. Variance
        between the nodes' means counts as far as a majority of the nodes supports it. Without
        this, the mean is taken to be zero.
    method : {"auto", "subspace_median", "power", "resilient_power"}
        With "auto", each node sends its own basis once, and those that agree are averaged.
        "subspace_median" is the published rule, which selects one of them. The last two are
        baselines that attacks defeat: the power method, and the same with a geometric median in
        place of the sum (ResPowMeth).
    groups : int, optional
        Run a power method within this many groups of consecutive nodes, and combine the groups'
        bases: a median of means. Most groups must be free of attackers.
    adversary : Adversary, optional
        Makes some nodes Byzantine, for simulation. Every message counts as initialisation.
    iterations : int
        The length of a power method.
    seed : int, optional
        Seeds a power method and the adversary.
    n_threads : int, optional
        The maximum threads to use; by default, Numba's setting. The result does not depend on it.

    Returns
    -------
    PCAResult
        With the components U (n, rank), their variances, the nodes' weights and the suspects.

    Raises
    ------
    ValueError
        If a shard is malformed or not finite, has too few samples, or has its column labels in
        another order than the others.
    RuntimeError
        If half of the nodes or more send invalid replies.

    References
    ----------
    Singh and Vaswani, "Byzantine-resilient federated PCA and low rank column-wise sensing",
    arXiv:2309.14512, gives Subspace-Median and ResPowMeth.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> shards = np.random.default_rng(0).normal(size=(5, 200, 20)) * ([9, 9] + [1] * 18)
    >>> result = lr.federated_pca(shards, 2, adversary=lr.Adversary("orthogonal", nodes=[1, 3]))
    >>> result.suspects, lr.subspace_distance(result.U, np.eye(20, 2)) < 0.05
    ([1, 3], True)
    """
    check_choice("method", method, pca.METHODS)
    check_flag("center", center)
    check_adversary(adversary)
    check_count("iterations", iterations, 1)
    if n_threads is not None:
        check_count("n_threads", n_threads, 1)
    arrays, feature_labels = _load_shards(shards)
    nodes = SampleNodes(arrays, n_threads)
    layout = nodes.layout
    check_count("rank", rank, 1, layout.n)
    if groups is not None:
        check_choice("method, when there are groups,", method, pca.BASIS_METHODS)
        check_count("groups", groups, 1, layout.node_count)
    parts = (groups or layout.node_count) if method in pca.BASIS_METHODS else 1
    _check_samples(layout, parts, rank, int(center))
    probe = gaussian(np.random.default_rng(seed), (1, layout.n, rank), layout.dtype)
    coordinator = Coordinator(adversary.corrupt(nodes, seed) if adversary else nodes)
    with serial_blas():
        result = _run_pca(coordinator, probe, center, method, groups, iterations)
    return replace(result, feature_labels=feature_labels)


def _run_pca(
    coordinator: Coordinator,
    probe: Array,
    center: bool,
    method: str,
    groups: int | None,
    iterations: int,
) -> PCAResult:
    layout = coordinator.layout
    aggregator = Aggregator("mean" if method == "power" else "filtered_mean", layout, groups)

    def find_components() -> tuple[pca.Estimate, Components]:
        estimate = pca.estimate(coordinator, probe, method, groups, iterations)
        return estimate, compute_ordered_components(coordinator, aggregator, estimate.U)

    means, unit = center_samples(coordinator) if center else (None, 1.0)
    estimate, components = find_components()
    mean: Array = np.zeros(layout.n, layout.dtype)
    suspects: set[int] = set()
    if means:
        mean = aggregate_means(aggregator, means, unit, components)
    if means and len(means.nodes) > 1:
        between = estimate_between_nodes(
            means, layout.column_counts, components, unit, method != "power"
        )
        suspects.update(between.outlying_nodes)
        if between.factor.size:
            add_covariance(coordinator, between.factor, unit)
            estimate, components = find_components()
            with np.errstate(over="ignore"):  # an attack can move a plain mean out of range
                mean = between.mean * unit
    suspects.update(np.flatnonzero(estimate.outlying).tolist(), coordinator.dropped_nodes)
    return PCAResult(
        components.U,
        estimate.weights,
        sorted(suspects),
        mean,
        components.variances,
        components.ratios,
    )


def _load_shards(shards: Iterable[ArrayLike]) -> tuple[list[Array], Labels]:
    """Return the shards in one type, once their shapes are checked, and their column labels."""
    listed = list(shards) if np.iterable(shards) else []
    labels = [get_axis_labels(shard, 1) for shard in listed]
    check_label_order((f"the columns of shards[{node}]", each) for node, each in enumerate(labels))
    arrays = [convert_to_double(f"shards[{node}]", shard) for node, shard in enumerate(listed)]
    if not arrays:
        raise ValueError("shards must list one (samples, n) array for each node")
    for node, shard in enumerate(arrays):
        if shard.ndim != 2 or not shard.size or shard.shape[1:] != arrays[0].shape[1:]:
            raise ValueError(
                f"each shard must have shape (samples, n), with the same n and not empty, but "
                f"shards[{node}] has {shard.shape}"
                + (f" and shards[0] has {arrays[0].shape}" if node else "; for one node, pass [X]")
            )
    dtype = np.result_type(*{shard.dtype for shard in arrays})
    return [np.ascontiguousarray(shard, dtype) for shard in arrays], next(
        filter(None, labels), None
    )


def _check_samples(layout: Layout, parts: int, rank: int, centering_dof: int) -> None:
    """Raise unless each node or group that must find a basis has enough samples for one."""
    if layout.column_counts.min() <= centering_dof:
        raise ValueError(
            f"center=True needs at least 2 samples in each shard, but shard "
            f"{layout.column_counts.argmin()} has 1; merge it with another, or subtract the mean "
            f"yourself"
        )
    counts = np.bincount(layout.assign_groups(parts), layout.column_counts - centering_dof)
    if counts.min() >= rank:
        return
    holder, remedy = "there are", "lower the rank"
    if parts > 1:
        holder = f"{'shard' if parts == layout.node_count else 'group'} {counts.argmin()} has"
        remedy += ", or pool more shards with groups="
    note = " once centring has used one of each shard" if centering_dof else ""
    raise ValueError(
        f"rank {rank} needs at least {rank} samples, but {holder} only {counts.min():.0f}{note}; "
        f"{remedy}"
    )
