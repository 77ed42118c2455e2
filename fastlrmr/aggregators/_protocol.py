"""What all rules share: checking the input, the number of liars, and copies without state."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .._base.threads import serial_blas
from .._base.types import Array
from .._base.validation import check_count
from .._config import MAX_BYZANTINE_FRACTION
from ._copies import private_copy
from ._median import read_weights
from ._points import Points
from ._updates import flatten_updates


class Rule(ABC):
    """A way to turn L points into one."""

    accepts_weights: ClassVar[bool] = False

    def __call__(self, points: Any, weights: ArrayLike | None = None) -> Any:
        """Aggregate the updates of L clients. An update with NaN or Inf is ignored.

        Parameters
        ----------
        points : array or tensor of shape (L, ...), or list of L updates
            An update is an array, a tensor, a list of layers or a state dict, real or complex.
        weights : array_like of shape (L,), optional
            Non-negative, such as each client's number of samples.

        Returns
        -------
        One update of the same structure. For an (L, d) NumPy array, it is in double precision.

        Raises
        ------
        ValueError
            If an update is malformed, or if the rule defines no weights and some are given.
        """
        if weights is not None:
            self.check_accepts_weights()
        rows, restore = flatten_updates(points)
        self.check(len(rows))
        shares = None if weights is None else read_weights(points, weights, len(rows))
        with serial_blas():
            return restore(self._aggregate_rows(rows, shares))

    def _aggregate_rows(self, rows: Array, weights: Array | None) -> Array:
        points = Points.of_finite(rows, weights)
        return value_of(self.apply(points), points.rows)

    def check_accepts_weights(self) -> None:
        """Raise unless the rule defines weights for the points."""
        if not self.accepts_weights:
            raise ValueError(
                f"{type(self).__name__} defines no weights; leave them out, or use Mean, "
                f"FilteredMean or GeometricMedian"
            )

    @abstractmethod
    def apply(self, points: Points) -> Array:
        """Return (L,) weights, or a (1, d) value where the answer is no weighted sum of rows."""

    def check(self, count: int) -> None:  # noqa: B027  (most rules take any number)
        """Raise if the parameters need more than `count` points."""

    @property
    def remembers(self) -> bool:
        """Whether a call may change what a later one returns."""
        return False

    def fresh(self) -> "Rule":
        """Return a rule with these parameters that shares no state with this one."""
        return self


def value_of(outcome: Array, rows: Array) -> Array:
    """Return the (d,) point that an outcome of `Rule.apply` stands for."""
    return outcome.dot(rows) if outcome.ndim == 1 else outcome[0]


class BoundedLiars(Rule):
    """A rule that is told the most points, `f`, that may be lies."""

    f: int | None

    def __post_init__(self) -> None:
        if self.f is not None:
            check_count("f, unless it is None,", self.f, 0)

    def most_liars(self, count: int) -> int:
        return (count - 1) // 2

    def check(self, count: int) -> None:
        if self.f is not None and self.f > self.most_liars(count):
            raise ValueError(
                f"{type(self).__name__} bears at most f = {self.most_liars(count)} liars among "
                f"{count} points; got f = {self.f}"
            )

    def get_fault_count(self, count: int, source_count: int) -> int:
        """Return f, lowered to the most that `count` points tolerate.

        The default follows `source_count`, since each Byzantine source can corrupt a group's mean.
        """
        fault_count = (
            math.ceil(MAX_BYZANTINE_FRACTION * source_count) if self.f is None else int(self.f)
        )
        return min(fault_count, self.most_liars(count))


@dataclass(frozen=True)
class UsersRule(Rule):
    """A function or an object that maps (L, d) to (d,)."""

    function: Callable[[Array], Array]

    def apply(self, points: Points) -> Array:
        shape = points.rows.shape
        value = np.array(self.function(points.rows.copy()), dtype=float)
        if value.shape != shape[1:] or not np.isfinite(value).all():
            fault = "NaN or Inf" if value.shape == shape[1:] else f"shape {value.shape}"
            raise ValueError(
                f"the aggregator must map {shape} points to a finite {shape[1:]} array; "
                f"it returned {fault}"
            )
        return value[None]

    def check_accepts_weights(self) -> None:
        raise ValueError(f"the rule {self.function!r} gets only the points, so it takes no weights")

    @property
    def remembers(self) -> bool:
        return True

    def fresh(self) -> Rule:
        return UsersRule(private_copy(self.function))
