"""What an attacker knows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._base.types import Array


@dataclass(slots=True, eq=False)
class View:
    """One array that every node is about to send, and all else that an attacker can see.

    Attributes
    ----------
    honest, own : ndarray of shape (nodes, ...)
        What the honest and the attacked nodes computed, stacked along axis 0.
    kind : str
        For the units: "scale", "gain" and "dispersion" (), "features" (3,), "gram_product" (n, k),
        "deviations" (n,) and "covariance" (n, n) or (k, k). In a spectral initialisation:
        "energy" (), "basis" (n, k) and "power" (n or q, k). In a round with p probes, where
        w = r + p: "gradient" (n, r), "probe" (n, p) and "spread" (). Local coefficients add "gram"
        (w, w), "score" (w + 1, w), and "loss", "noise", "dof", "penalty" and "leverage" ().
        Shared ones add "factors" (columns, w + 1, at most w + 1), which are real, with 2 w in
        place of w for complex data, and "row_counts" (columns,). The published method sends
        "gradient", "gram" (r, r) and "loss". Completion sends "gradient", "curvature"
        (n, r (r + 1) / 2), "moments" (r + 1, r), "loss", "noise" and "inlier_noise", after
        "log_spreads" (2,), "row_log_scales" (n,), "has_column_scales" and "tied_spread" ().
        In the identifiability test:
        "gradient", "loss" and "drift" (n,). At the end: "loss" and "unsolved" () or, under a row
        split, "factors", "row_counts" and "structure" (), with "coefficients" (r, q) and "solved"
        (q,) for magnitudes. Only in PCA: "mean" (n, 1) and "log_variance" (). Not every solve
        sends every kind.
    round : int
        0 in the initialisation.
    basis : ndarray of shape (n, r), or None
        The server's U, if the request holds it. It has no columns while the first are searched for.
    rng : numpy.random.Generator
        Seeded by the solve.
    aggregate : callable
        Maps a corrupted message to the server's aggregate of it and the honest arrays.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> def only_gradients(view):
    ...     return -view.own if view.kind == "gradient" else view.own
    >>> p = lr.make_problem(n=60, q=60, rank=2, m=60)
    >>> lr.recover(p.A, p.Y, 2, nodes=4, adversary=lr.Adversary(only_gradients, [0])).converged
    True
    """

    honest: Array
    own: Array
    kind: str
    round: int
    basis: Array | None
    rng: np.random.Generator
    aggregate: Callable[[Array], Array]

    @property
    def mean(self) -> Array:
        """The honest arrays' coordinate-wise mean."""
        return self.honest.sum(axis=0) / len(self.honest)

    @property
    def deviation(self) -> Array:
        """The honest arrays' coordinate-wise standard deviation."""
        return self.honest.std(axis=0)


Attack = Callable[[View], ArrayLike]
