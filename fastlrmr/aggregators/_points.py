"""What a rule is given: the rows, their shares of the data, and their geometry on demand."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._base.linalg import upper_median
from .._base.types import Array
from .._kernels.rows.order import central_means
from .._kernels.rows.sums import rms_distances
from ._spread import Spread

_RANGE = 1e60  # of sizes, either way from 1, in which even fourth powers are safe
_MAX_OFFSET = 1e3  # times the spread; inner products then keep ten digits of a squared distance


class Offsets(NamedTuple):
    """The rows, moved and scaled where their inner products would lose digits or overflow."""

    rows: Array
    shrinkage: Array  # (L,) under 1 for a row so far off that it had to be drawn in


class Pairs(NamedTuple):
    """The (L, L) geometry of the offsets, in some unit."""

    gram: Array
    squared_distances: Array
    shrinkage: Array


class Points:
    """Real, finite, contiguous (L, d) rows, with their (L,) shares of the data.

    Only a rule that is called alone is `threaded`, since a solve has its own limit on threads.
    `source_count` is how many points there were before a wrapper averaged them in groups.
    `is_weighted` tells whether the shares are weights that the caller gave.
    """

    def __init__(
        self, rows: Array, shares: Array, *, spread: Spread | None = None, threaded: bool = False
    ) -> None:
        self.rows, self.shares, self._spread, self._threaded = rows, shares, spread, threaded
        self.source_count = len(rows)
        self.is_weighted = False

    @classmethod
    def of_finite(cls, rows: Array, weights: Array | None = None) -> "Points":
        """Return the rows without NaN, Inf or a weight of 0. Their shares are their weights."""
        points = cls(rows, np.ones(len(rows)) if weights is None else weights, threaded=True)
        usable = ~np.isnan(points.sizes)
        if not usable.any():
            raise ValueError("there is no finite point to aggregate: every row holds NaN or Inf")
        usable &= points.shares > 0
        if not usable.any():
            raise ValueError("there is no finite point with a positive weight to aggregate")
        if not usable.all():
            points = cls(rows[usable], points.shares[usable], threaded=True)
        points.is_weighted = weights is not None
        return points

    def replaced(self, rows: Array, shares: Array) -> "Points":
        points = Points(rows, shares, threaded=self._threaded)
        points.source_count = self.source_count
        points.is_weighted = self.is_weighted
        return points

    def __len__(self) -> int:
        return len(self.rows)

    def trimmed_means(self, cut: int) -> Array:
        """Average each column without its `cut` largest and `cut` smallest values."""
        return central_means(self.rows, cut, len(self) - 2 * cut, self._threaded)

    def column_medians(self) -> Array:
        return self.trimmed_means((len(self) - 1) // 2)

    def means_around_median(self, keep: int) -> Array:
        """Average the `keep` values of each column that are nearest to its median."""
        return central_means(self.rows, 0, keep, self._threaded)

    @cached_property
    def sizes(self) -> Array:
        """The root mean square of each row."""
        return rms_distances(self.rows, np.zeros(self.rows.shape[1]))

    @property
    def spread(self) -> Spread:
        return self._spread or Spread.of(self.offsets.rows, self.shares)

    @cached_property
    def offsets(self) -> Offsets:
        centre = self.column_medians()
        sizes = rms_distances(self.rows, centre)
        typical = float(upper_median(sizes) or sizes[sizes > 0].min(initial=1.0))
        if self._is_precise_at(typical):
            return Offsets(self.rows, np.ones(len(self)))
        units = np.maximum(sizes / _RANGE, typical)
        return Offsets((self.rows / 2 - centre / 2) / units[:, None], typical / units)

    @cached_property
    def pairs(self) -> Pairs:
        if self.sizes.max() < _RANGE:  # the rows mostly serve as they are, which saves a median
            pairs = _pairs_of(Offsets(self.rows, np.ones(len(self))))
            radii = np.sort(pairs.squared_distances)[:, len(self) // 2]
            if self._is_precise_at((radii.min() / self.rows.shape[1]) ** 0.5):
                return pairs
        return _pairs_of(self.offsets)

    def _is_precise_at(self, size: float) -> bool:
        """Tell whether the rows' own inner products resolve differences of this size."""
        least = max(upper_median(self.sizes) / _MAX_OFFSET, 1 / _RANGE)
        return bool(size > least and self.sizes.max() < _RANGE)


def _pairs_of(offsets: Offsets) -> Pairs:
    gram = offsets.rows @ offsets.rows.T
    lengths = gram.diagonal()
    return Pairs(gram, np.maximum(lengths[:, None] + lengths - 2 * gram, 0), offsets.shrinkage)
