"""Rules that mix or clip the points, and hand them to another rule."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._base.types import Array
from .._base.validation import check_count
from .._kernels.rows.sums import group_sums
from ._clipping import clipping_factors
from ._named import RuleLike, as_rule
from ._points import Points
from ._protocol import BoundedLiars, Rule


def by_group(rule: Rule, points: Points, group: Array) -> Array:
    """Apply the rule to the groups' means. Groups are numbered from 0, and none is empty."""
    totals = np.bincount(group, points.shares)
    parts = points.shares / totals[group]
    means = group_sums(points.rows, parts, group.astype(np.intp), len(totals))
    outcome = rule.apply(points.replaced(means, totals))
    return outcome[group] * parts if outcome.ndim == 1 else outcome


@dataclass(frozen=True)
class _Wrapper(Rule):
    rule: RuleLike

    def __post_init__(self) -> None:
        as_rule(self.rule)

    @property
    def _inner(self) -> Rule:
        return as_rule(self.rule)

    def check(self, count: int) -> None:
        self._inner.check(count)

    def check_accepts_weights(self) -> None:
        self._inner.check_accepts_weights()

    @property
    def remembers(self) -> bool:
        return self._inner.remembers

    def fresh(self) -> Rule:
        return replace(self, rule=self._inner.fresh())


@dataclass(frozen=True)
class _BoundedWrapper(_Wrapper, BoundedLiars):
    f: int | None = None

    def __post_init__(self) -> None:
        _Wrapper.__post_init__(self)
        BoundedLiars.__post_init__(self)

    def check(self, count: int) -> None:
        _Wrapper.check(self, count)
        BoundedLiars.check(self, count)


@dataclass(frozen=True)
class NearestNeighborMixing(_BoundedWrapper):
    """Replace each point by the mean of its L - f nearest, itself included (Allouah et al., 2023).

    Parameters
    ----------
    rule : str or callable
        Aggregates the mixed points.
    f : int, optional
        The most liars, under L / 2. By default, 30% of the points, rounded up.

    Examples
    --------
    >>> from fastlrmr.aggregators import CoordinateMedian, NearestNeighborMixing
    >>> NearestNeighborMixing(CoordinateMedian(), f=1)([[0], [1], [8], [100]]).round(3)
    array([3.])
    """

    def apply(self, points: Points) -> Array:
        count, kept = (
            len(points),
            len(points) - self.get_fault_count(len(points), points.source_count),
        )
        nearest = points.pairs.squared_distances.argpartition(kept - 1)[:, :kept]
        mixing = np.zeros((count, count))
        np.put_along_axis(mixing, nearest, 1 / kept, axis=1)
        outcome = self._inner.apply(points.replaced(mixing @ points.rows, mixing @ points.shares))
        return outcome @ mixing if outcome.ndim == 1 else outcome


@dataclass(frozen=True)
class AdaptiveClipping(_BoundedWrapper):
    """Clip the longest points to the length of the next (Allouah et al., 2024, who call it ARC).

    The number that are clipped is 2 f (L - f) / L, rounded down.

    Parameters
    ----------
    rule : str or callable
        Aggregates the clipped points.
    f : int, optional
        The most liars, under L / 2. By default, 30% of the points, rounded up.

    Examples
    --------
    >>> from fastlrmr.aggregators import AdaptiveClipping, Mean
    >>> AdaptiveClipping(Mean(), f=1)([[1], [2], [3], [1e308]]).round(3)
    array([2.25])
    """

    def apply(self, points: Points) -> Array:
        count, liars, sizes = (
            len(points),
            self.get_fault_count(len(points), points.source_count),
            points.sizes,
        )
        clipped = 2 * liars * (count - liars) // count
        factors = clipping_factors(sizes, np.sort(sizes)[count - clipped - 1])
        outcome = self._inner.apply(points.replaced(points.rows * factors[:, None], points.shares))
        return outcome * factors if outcome.ndim == 1 else outcome


@dataclass(frozen=True)
class Bucketing(_Wrapper):
    """Shuffle the points, and average them in buckets of s (Karimireddy, He and Jaggi, 2022).

    Each Byzantine point can corrupt a bucket, so fewer than half as many as there are buckets are
    tolerated: under 25% of the points for s = 2. The default f of `rule` is 30% of the points, not
    of the buckets, up to that limit.

    Parameters
    ----------
    rule : str or callable
        Aggregates the buckets' means.
    s : int
        The size of a bucket. The last may be smaller.
    seed : int
        Seeds the shuffles, of which each call draws a new one.

    Examples
    --------
    >>> from fastlrmr.aggregators import Bucketing, CoordinateMedian
    >>> Bucketing(CoordinateMedian(), s=2)([[1], [1], [1], [1], [1], [100]])
    array([1.])
    """

    s: int = 2
    seed: int = 0
    _rng: Any = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("s", self.s, 1)
        check_count("seed", self.seed, 0)
        object.__setattr__(self, "_rng", np.random.default_rng(self.seed))

    def check(self, count: int) -> None:
        buckets = -(-count // self.s)
        try:
            super().check(buckets)
        except ValueError as error:
            raise ValueError(f"{count} points fill {buckets} buckets, and {error}") from None

    def apply(self, points: Points) -> Array:
        return by_group(self._inner, points, self._rng.permutation(len(points)) // int(self.s))

    @property
    def remembers(self) -> bool:
        return True
