"""Rules that weigh whole points by where they lie."""

from dataclasses import dataclass

import numpy as np

from .._base.types import Array
from ._gram import Gram, ImplicitGram, top_principal
from ._median import geometric_median, median_weights
from ._points import Points
from ._protocol import BoundedLiars, Rule

_EIGENVECTOR_RESIDUAL = 1e-8  # relative to the eigenvalue


@dataclass(frozen=True)
class Mean(Rule):
    """The mean, which one liar can move at will. A solve weighs the nodes by their data.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> lr.aggregators.Mean()([[1, 2], [3, 6], [float("nan"), 0]])
    array([2., 4.])
    """

    accepts_weights = True

    def apply(self, points: Points) -> Array:
        return points.shares / points.shares.sum()

    def _aggregate_rows(self, rows: Array, weights: Array | None) -> Array:
        shares = np.ones(len(rows)) if weights is None else weights
        with np.errstate(all="ignore"):  # NaN and Inf show in the mean, which saves a search
            mean = (shares / shares.sum()) @ rows
        return mean if np.isfinite(mean).all() else super()._aggregate_rows(rows, weights)


@dataclass(frozen=True)
class FilteredMean(Rule):
    """The default of `recover`: a mean without outliers, and with little weight on colluders.

    It is not told how many lie, and it is made for points of many dimensions whose errors are of
    about one length. Its cost is linear in L.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> lr.aggregators.FilteredMean()([[1, 0, 0], [0, 1, 0], [0, 0, 1], [9, 9, 9]]).round(3)
    array([0.333, 0.333, 0.333])
    """

    accepts_weights = True

    def apply(self, points: Points) -> Array:
        return points.spread.weights() if len(points) > 1 else np.array([1.0])


@dataclass(frozen=True)
class GeometricMedian(Rule):
    """The point with the least sum of distances to the rows, as `fastlrmr.geometric_median`.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> lr.aggregators.GeometricMedian()([[0, 0], [1, 1], [0, 1]]).round(4)
    array([0.2113, 0.7887])
    """

    accepts_weights = True

    def apply(self, points: Points) -> Array:
        weights = points.shares if points.is_weighted else None
        return median_weights(points.rows, weights) if len(points) > 1 else np.array([1.0])

    def _aggregate_rows(self, rows: Array, weights: Array | None) -> Array:
        return geometric_median(rows, weights)


@dataclass(frozen=True)
class CAF(BoundedLiars):
    """The covariance-bound agnostic filter of Allouah, Guerraoui and Stephan (2025).

    Weights shrink along the covariance's top eigenvector until 2 f of them are gone. The result is
    the weighted mean at which the top eigenvalue was least.

    Parameters
    ----------
    f : int, optional
        The most liars, under L / 2. By default, 30% of the points, rounded up.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> lr.aggregators.CAF(f=1)([[1, 0], [-1, 0], [0, 1], [0, -1], [1e9, 1e9]]).round(6) + 0
    array([0., 0.])
    """

    f: int | None = None

    def apply(self, points: Points) -> Array:
        count, (gram, shrinkage) = len(points), _cheapest_gram(points)
        best = weights = np.ones(count)
        least = np.inf
        while (total := weights.sum()) > count - 2 * self.get_fault_count(
            count, points.source_count
        ):
            top = top_principal(gram, weights, _EIGENVECTOR_RESIDUAL)
            if top.value / total < least:
                best, least = weights, top.value / total
            if not top.reach.any():
                break
            weights = weights * (1 - top.reach / top.reach.max())
        return best * shrinkage / (best @ shrinkage)


def _cheapest_gram(points: Points) -> tuple[Gram, Array]:
    if len(points) <= points.rows.shape[1]:
        return points.pairs.gram, points.pairs.shrinkage
    return ImplicitGram.of(points.offsets.rows), points.offsets.shrinkage
