"""Name the nodes whose steps stood out. This is reported, and never changes the estimate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._base.linalg import upper_median
from .._base.types import Array
from .._config import SolverConfig
from .._kernels.round.agreement import find_upper_median
from .._protocol.layout import Layout
from .._protocol.transport import Reply
from ..aggregators._gram import RESOLUTION
from .model import Evaluation


class RoundEvidence(NamedTuple):
    excess: Reply  # each step's squared error over the typical one
    losses: Reply
    rank: int
    is_conclusive: bool  # not if a direction is lost in the noise, which gives errors heavy tails


def collect_evidence(evaluation: Evaluation) -> RoundEvidence | None:
    spread = evaluation.aggregate and evaluation.aggregate.spread
    nodes, energies = evaluation.sender_nodes, evaluation.energies.tolist()
    if spread is None or nodes is None or len(nodes) <= 2:
        return None
    if spread.variance <= RESOLUTION * len(nodes) * find_upper_median(spread.squared_lengths):
        return None  # copies of one reply set no standard
    is_conclusive = min(energies) > evaluation.residual**2 * max(energies)
    excess = Reply(spread.excess, nodes)
    return RoundEvidence(excess, evaluation.losses, evaluation.rank, is_conclusive)


def find_unexplained_nodes(losses: Reply, config: SolverConfig) -> Array:
    """Return the nodes of whose data the fit explains almost nothing, unlike that of most."""
    limit = max(
        config.unexplained_residual, config.outlier_distance_ratio * upper_median(losses.values)
    )
    return losses.nodes[losses.values > limit]


def find_outlying_nodes(
    evidence: Sequence[RoundEvidence],
    layout: Layout,
    config: SolverConfig,
    rank: int,
    is_isotropic: bool,
    has_converged: bool,
) -> Array:
    """Return the nodes that were grossly wrong once, or outliers in most rounds.

    A node is judged by the residual that it admits to, so noise is no fault. Without convergence,
    a node that often stood out may be the one that saw what was wrong. One round above the final
    `rank` proves nothing, since its surplus directions give errors heavy tails.
    """
    if not evidence:
        return np.empty(0, int)
    excess, losses = np.zeros((2, len(evidence), layout.node_count))
    for index, record in enumerate(evidence):
        excess[index, record.excess.nodes] = record.excess.values
        admitted = np.minimum(record.losses.values, 1) ** 2 + 1e-300
        losses[index, record.losses.nodes] = admitted / upper_median(admitted)
    # Honest errors vary more in few dimensions, between few columns, and for unusual rows.
    limit, ranks = (
        config.outlier_distance_ratio**2,
        np.array([[record.rank] for record in evidence]),
    )
    allowance = 1 + config.min_reply_entries / (layout.n * ranks)
    allowance += limit * ranks / layout.min_column_count
    if not layout.has_shared_columns:  # a large residual may be a direction of the node's own X
        max_ratios = np.maximum(layout.shard_sizes / (layout.n * ranks), 1)
        allowance = allowance * np.where(losses > limit**2, max_ratios, 1)
    excess /= np.maximum(losses, 1) * allowance * (1 if is_isotropic else limit)
    counts = (excess > limit).sum(axis=0)
    is_frequent = has_converged & (2 * counts > len(evidence)) & (counts > 2)
    conclusive = excess[[record.is_conclusive and record.rank <= rank for record in evidence]]
    return np.flatnonzero(is_frequent | (conclusive > config.gross_distance_ratio**2).any(axis=0))
