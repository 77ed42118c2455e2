"""Weight the nodes by the geometry of their replies, from inner products alone.

Honest replies are one common vector plus errors that, in high dimension, have one length and are
nearly orthogonal. An effective Byzantine reply is an outlier, or is correlated with others.

Few nodes are compared in pairs. Many are compared with their geometric median, which is by then
much more precise than any of them, and the cost is linear in their number.
"""

import numpy as np
from scipy.linalg import lapack

from .._base.linalg import upper_median
from .._base.types import Array
from .._config import CONFIG
from .._kernels.round.agreement import center_gram_above, discount_shares, measure_spread
from ._gram import RESOLUTION, Gram, ImplicitGram, Principal, estimate_median, find_top_component

OUTLIER_DISTANCE_RATIO = 2.0  # an error this many times the median gets zero weight
MAX_PAIRWISE = 128  # nodes; from about here on, all pairs cost more than the linear filter
MAX_SHARE = CONFIG.max_share_ratio
_VARIANCE_MARGIN = 1.3  # on squared errors and on their top eigenvalue, before any weight is lost
_DUPLICATE_DISTANCE_RATIO = (
    0.7  # of the median squared distance; closer replies share one node's weight
)
_MAX_TRIMS = 12
_ESTIMATE_TOLERANCE = 0.05  # the relative accuracy of iterative estimates, well within the margin
_MAX_EXCESS = 1e12
_OPPOSITION_BATCHES = 8  # in which many nodes' opponents are left out; few go one by one


class Spread:
    """The geometry of L replies, each as precise as its node's share of the data allows.

    Attributes
    ----------
    variance : float
        The median squared error of a node with the median share.
    excess : ndarray of shape (L,)
        Each node's squared error over the median one, and at least 1.
    """

    def __init__(self, gram: Gram, shares: Array, dimension: int) -> None:
        self._gram = gram
        self._dimension = dimension
        shares = np.asarray(shares, float)
        self._pairs = gram if isinstance(gram, np.ndarray) and len(gram) <= MAX_PAIRWISE else None
        if self._pairs is None:
            measured = _measure_from_median(gram, shares)
        else:
            measured = measure_spread(self._pairs, shares, _DUPLICATE_DISTANCE_RATIO)
        self.variance, self._shares, self.excess, self._copies = measured

    @classmethod
    def of(cls, points: Array, shares: Array) -> "Spread":
        """Return the spread of real (L, d) points."""
        points = np.asarray(points, float)
        is_pairwise = len(points) <= MAX_PAIRWISE
        return cls(
            points.dot(points.T) if is_pairwise else ImplicitGram.build_from_points(points),
            shares,
            points.shape[1],
        )

    @property
    def squared_lengths(self) -> Array:
        return self._gram.diagonal()

    def weights(self) -> Array:
        """Return weights that sum to 1: none for outliers, and little for nodes that collude."""
        cap = np.inf if len(self.excess) < 3 else MAX_SHARE
        weights, near_count, total = discount_shares(
            self._shares,
            self.excess,
            self._copies,
            cap,
            _VARIANCE_MARGIN,
            OUTLIER_DISTANCE_RATIO**2,
        )
        trimmed = self._trim_collusion(weights, near_count) if near_count > 2 else weights
        return trimmed / (total if trimmed is weights else trimmed.sum())

    def _trim_collusion(self, start: Array, near: int) -> Array:
        """Shrink weights along the top direction of the covariance, until none stands out."""
        count = len(start)
        weights = start
        limit = _VARIANCE_MARGIN * self.variance * (1 + (near / self._dimension) ** 0.5) ** 2
        for _ in range(_MAX_TRIMS):
            if (top := self._find_component_above(weights, limit)) is None:
                break
            # The cut grows smoothly from the limit, or weights would oscillate at a noise floor.
            cut = (
                min(1, 2 - 2 * limit / top.value)
                * top.squared_projections
                / top.squared_projections.max()
            )
            kept = weights / np.maximum(start, 1e-300) * (1 - cut)
            majority = np.sort(kept)[count - min(count // 2 + 1, near)]
            if majority < 1e-3:
                break
            weights = start * np.minimum(kept / majority, 1)
            if top.value < 1.05 * limit:
                break
        return weights

    def _find_component_above(self, weights: Array, limit: float) -> Principal | None:
        if self._pairs is None:
            top = find_top_component(self._gram, weights, _ESTIMATE_TOLERANCE)
            return top if top.value > limit and top.squared_projections.any() else None
        if (centred := center_gram_above(self._pairs, weights, limit)) is None:
            return None
        roots = np.sqrt(weights)
        count = len(weights)
        covariance = roots[:, None] * centred * roots
        values, direction = lapack.dsyevr(covariance, range="I", il=count, iu=count)[:2]
        return Principal(values[0], (centred @ (roots * direction[:, 0])) ** 2)

    def estimate_signal_energy(self) -> float:
        """Estimate the squared length of the honest replies' mean, which attackers may cancel.

        It omits the third of the replies least aligned with the mean, and subtracts the bias.
        """
        weights = self._shares * (self.excess <= OUTLIER_DISTANCE_RATIO**2)
        lengths = self.squared_lengths
        whole = kept = weights.sum()
        opponents = min(len(weights) // 3, int(np.count_nonzero(weights)) - 2)
        batch = 1 if self._pairs is not None else opponents // _OPPOSITION_BATCHES + 1
        for left in range(opponents, 0, -batch):
            agreement = (self._gram @ weights - lengths * weights) / (kept - weights)
            agreement[weights == 0] = np.inf
            weights[agreement.argsort()[: min(batch, left)]] = 0
            kept = weights.sum()
        products = self._gram @ weights - (1 - kept / whole) * lengths * weights
        return float(weights @ products / kept**2)


def _measure_from_median(gram: Gram, shares: Array) -> tuple[float, Array, Array, Array]:
    """Return what `measure_spread` does, from each node's distance to the geometric median."""
    relative = shares / upper_median(shares)
    lengths = gram.diagonal()
    floor = max(RESOLUTION * upper_median(lengths), 1e-300)
    shortest = lengths <= upper_median(lengths)  # none is longer than some honest reply
    errors = estimate_median(gram, shortest / shortest.sum(), _ESTIMATE_TOLERANCE)[1]
    variance = max(upper_median(errors * relative), floor)
    # The squared distance to a typical node, scaled as `measure_spread` scales a pair's.
    radii = (errors + variance) * relative / (relative + 1)
    excess = np.maximum(2 * np.minimum(radii, _MAX_EXCESS * variance) / variance - 1, 1)
    return variance, relative, excess, _count_equal(errors, RESOLUTION * (lengths + errors))


def _count_equal(values: Array, rounding: Array) -> Array:
    """Count the copies of each reply, which are at one distance from the median."""
    ordered = np.sort(values)
    last = ordered.searchsorted(values + rounding, "right")
    return (last - ordered.searchsorted(values - rounding)).astype(float)
