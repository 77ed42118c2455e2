"""Apply a rule to the nodes' validated replies, in one solve."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np

from .._base.linalg import real_rows
from .._base.types import Array
from .._protocol.layout import Layout
from .._protocol.transport import Reply
from ._named import RULES, RuleLike, resolve_rule
from ._points import Points
from ._protocol import Rule, evaluate_outcome
from ._spread import Spread
from ._wrappers import apply_to_groups

__all__ = ["RULES", "Aggregate", "Aggregator"]


class Aggregate(NamedTuple):
    """The aggregate of the nodes' replies."""

    value: Array
    weights: Array  # (L,) of every node; NaN where the rule gives none
    spread: Spread | None  # of the usable replies, if there are several


class Aggregator:
    """Applies a rule to the nodes' replies or, for a median of means, to those of their groups.

    It works on its own copy of the rule, so no state passes from one solve to another.
    """

    def __init__(self, rule: RuleLike, layout: Layout, groups: int | None = None) -> None:
        self._rule = resolve_rule(rule).clone_without_state()
        self._rule.check(groups or layout.node_count)
        self._nodes = layout.node_count
        self._shares = layout.shard_sizes.astype(float)
        self._group = layout.assign_groups(groups) if groups else None

    def __call__(self, reply: Reply, shares: Array | None = None) -> Aggregate:
        return self._aggregate(self._rule, reply, shares)

    def probe(self, reply: Reply, shares: Array | None = None) -> Aggregate:
        """Return what a call would, and leave the rule's state as it is."""
        rule = deepcopy(self._rule) if self._rule.is_stateful else self._rule
        return self._aggregate(rule, reply, shares)

    def _aggregate(self, rule: Rule, reply: Reply, shares: Array | None) -> Aggregate:
        values, nodes = reply
        rows = real_rows(values)
        is_complete = len(nodes) == self._nodes
        shares = self._shares if shares is None else shares
        shares = shares if is_complete else shares[nodes]
        spread = Spread.of(rows, shares) if len(nodes) > 1 else None
        points = Points(rows, shares, spread=spread)
        if self._group is None:
            outcome = rule.apply(points)
        else:
            group = np.unique(self._group[reply.nodes], return_inverse=True)[1]
            outcome = apply_to_groups(rule, points, group)
        weights = outcome
        if not (is_complete and outcome.ndim == 1):
            weights = np.zeros(self._nodes)
            weights[nodes] = outcome if outcome.ndim == 1 else np.nan
        value = evaluate_outcome(outcome, rows).view(values.dtype)
        return Aggregate(value.reshape(values.shape[1:]), weights, spread)
