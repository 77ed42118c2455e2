"""Attacks on a single row of X."""

from dataclasses import dataclass

import numpy as np

from .._base.types import Array
from ._view import View


@dataclass(frozen=True)
class Promote:
    """Against the filter, which weights whole replies: perturb one `row` of U (a shilling attack).

    The perturbation is `size` times as long as an honest reply's error, so it is no outlier.
    It raises the row along X's strongest direction, which in ratings is their general level.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[[1.0], [0]], [[-1], [0]]]), np.zeros((1, 2, 1))
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, None, lambda sent: sent)
    >>> lr.attacks.Promote(row=1)(view).ravel()
    array([ 0. , -0.3])
    """

    row: int = 0
    size: float = 0.3

    def __call__(self, view: View) -> Array:
        message = view.own.copy()
        if view.kind == "gradient":
            sign = 1 if view.basis is None or view.basis[:, 0].sum().real >= 0 else -1
            message[:, self.row, 0] -= sign * self.size * np.linalg.norm(view.deviation)
        return message
