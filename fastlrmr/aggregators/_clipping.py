"""Centered clipping, which starts each call from its previous result."""

from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np

from .._base.linalg import upper_median
from .._base.types import Array
from .._base.validation import check_count
from .._kernels.rows.sums import rms_distances
from ._points import Points
from ._protocol import Rule


def compute_clipping_factors(sizes: Array, radius: float) -> Array:
    """Return min(1, radius / size), which is 1 for a size of 0."""
    return np.divide(radius, sizes, out=np.ones(len(sizes)), where=sizes > radius)


@dataclass
class CenteredClipping(Rule):
    """Move a center by the mean of the clipped offsets from it (Karimireddy, He and Jaggi, 2021).

    The center is the previous call's result. It is zero at first, and whenever d changes.

    Parameters
    ----------
    tau : float, optional
        Offsets are clipped to this length. By default it is their median length, since the replies
        in a solve shrink by ten orders of magnitude, and no one number suits them all.
    iterations : int
        The number of center updates in each call.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> rule, points = lr.aggregators.CenteredClipping(tau=3), [[1], [2], [1e308]]
    >>> rule(points).round(3), rule(points).round(3)
    (array([2.]), array([2.667]))
    """

    tau: float | None = None
    iterations: int = 1
    _centre: Array | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.tau is not None and not (isinstance(self.tau, Real) and 0 < self.tau < np.inf):
            raise ValueError(f"tau must be a positive, finite number or None; got {self.tau!r}")
        check_count("iterations", self.iterations, 1)

    def apply(self, points: Points) -> Array:
        dimension = points.rows.shape[1]
        center = self._centre
        if center is None or len(center) != dimension:
            center = np.zeros(dimension)
        for _ in range(self.iterations):
            sizes = rms_distances(points.rows, center)
            radius = upper_median(sizes) if self.tau is None else self.tau / dimension**0.5
            weights = compute_clipping_factors(sizes, radius) / len(points)
            center = (1 - weights.sum()) * center + weights @ points.rows
        self._centre = center
        return center[None].copy()

    @property
    def is_stateful(self) -> bool:
        return True

    def clone_without_state(self) -> Rule:
        return replace(self)
