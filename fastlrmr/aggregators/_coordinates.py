"""Rules that treat each coordinate apart from the others."""

from dataclasses import dataclass

from .._base.types import Array
from ._points import Points
from ._protocol import FaultBoundedRule, Rule


@dataclass(frozen=True)
class CoordinateMedian(Rule):
    """The median of each coordinate (Yin, Chen, Ramchandran and Bartlett, 2018).

    Examples
    --------
    >>> import fastlrmr as lr
    >>> lr.aggregators.CoordinateMedian()([[1, 5], [2, 4], [1e308, 6]])
    array([2., 5.])
    """

    def apply(self, points: Points) -> Array:
        return points.compute_column_medians()[None]


@dataclass(frozen=True)
class TrimmedMean(FaultBoundedRule):
    """The mean of each coordinate without its f largest and f smallest values (Yin et al., 2018).

    Parameters
    ----------
    f : int, optional
        The maximum number of Byzantine points, under L / 2. By default, 30% of L, rounded up.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> lr.aggregators.TrimmedMean(f=1)([[0], [2], [4], [100]])
    array([3.])
    """

    f: int | None = None

    def apply(self, points: Points) -> Array:
        return points.compute_trimmed_means(self.get_fault_count(len(points), points.source_count))[
            None
        ]


@dataclass(frozen=True)
class MeaMed(FaultBoundedRule):
    """The mean of the L - f values nearest each coordinate's median (Xie, Koyejo and Gupta, 2018).

    Parameters
    ----------
    f : int, optional
        The maximum number of Byzantine points, under L / 2. By default, 30% of L, rounded up.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> lr.aggregators.MeaMed(f=1)([[0], [2], [4], [100]])
    array([2.])
    """

    f: int | None = None

    def apply(self, points: Points) -> Array:
        return points.average_around_median(
            len(points) - self.get_fault_count(len(points), points.source_count)
        )[None]
