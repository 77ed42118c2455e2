"""Rules that select the points that are closest to the others."""

from dataclasses import dataclass

import numpy as np

from .._base.types import Array
from .._base.validation import check_count
from ._points import Points
from ._protocol import FaultBoundedRule


def _compute_krum_scores(distances: Array, neighbours: int) -> Array:
    """Sum each point's squared distances to its nearest, counting itself as one of them."""
    return np.sort(distances)[:, :neighbours].sum(axis=1)


def _compute_selection_weights(points: Points, fault_count: int, chosen: int) -> Array:
    scores = _compute_krum_scores(points.pairs.squared_distances, len(points) - fault_count)
    weights = np.zeros(len(points))
    weights[scores.argsort(kind="stable")[:chosen]] = 1 / chosen
    return weights


@dataclass(frozen=True)
class Krum(FaultBoundedRule):
    """The point with the least sum of squared distances to its L - f nearest, itself included.

    Blanchard, El Mhamdi, Guerraoui and Stainer (2017) count one fewer, as `Krum(f + 1)` does.

    Parameters
    ----------
    f : int, optional
        The maximum number of Byzantine points, under L / 2. By default, the largest such f.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> lr.aggregators.Krum(f=1)([[0], [2], [3], [100]])
    array([2.])
    """

    f: int | None = None

    def apply(self, points: Points) -> Array:
        fault_count = (
            self.get_max_fault_count(len(points))
            if self.f is None
            else self.get_fault_count(len(points), points.source_count)
        )
        return _compute_selection_weights(points, fault_count, 1)


@dataclass(frozen=True)
class MultiKrum(FaultBoundedRule):
    """The mean of the m points with the best scores of `Krum` (Blanchard et al., 2017).

    Parameters
    ----------
    f : int, optional
        The maximum number of Byzantine points, under L / 2. By default, 30% of L, rounded up.
    m : int, optional
        How many points to average: at most L - f, which is the default.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> lr.aggregators.MultiKrum(f=1)([[0], [2], [4], [100]])
    array([2.])
    """

    f: int | None = None
    m: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.m is not None:
            check_count("m, unless it is None,", self.m, 1)

    def check(self, count: int) -> None:
        super().check(count)
        if self.m is not None:
            check_count(
                "m, which cannot exceed L - f,",
                self.m,
                1,
                count - self.get_fault_count(count, count),
            )

    def apply(self, points: Points) -> Array:
        count = len(points)
        fault_count = self.get_fault_count(len(points), points.source_count)
        return _compute_selection_weights(
            points, fault_count, min(self.m or count, count - fault_count)
        )


@dataclass(frozen=True)
class Bulyan(FaultBoundedRule):
    """Krum, then a mean around the median (El Mhamdi, Guerraoui and Rouault, 2018).

    Krum selects L - 2 f points, each time from the remaining ones. In each coordinate, the L - 4 f
    of their values that are nearest the median are averaged.

    Parameters
    ----------
    f : int, optional
        The maximum number of Byzantine points, with L >= 4 f + 3. By default, the largest such f.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> lr.aggregators.Bulyan(f=1)([[0], [1], [2], [3], [4], [9], [1e308]])
    array([2.])
    """

    f: int | None = None

    def get_max_fault_count(self, count: int) -> int:
        return max((count - 3) // 4, 0)

    def apply(self, points: Points) -> Array:
        count = len(points)
        fault_count = self.get_fault_count(len(points), points.source_count)
        distances = points.pairs.squared_distances
        remaining = list(range(count))
        chosen = []
        while len(remaining) > 2 * fault_count:
            scores = _compute_krum_scores(
                distances[np.ix_(remaining, remaining)], max(len(remaining) - fault_count - 1, 2)
            )
            chosen.append(remaining.pop(scores.argmin()))
        selected = points.replace_rows(points.rows[chosen], points.shares[chosen])
        return selected.average_around_median(count - 4 * fault_count)[None]
