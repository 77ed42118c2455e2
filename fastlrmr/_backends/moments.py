"""What a fit reports, and the preconditioner of its gradient.

A node forms these for its own coefficients, and the server for shared ones.
"""

from typing import NamedTuple

import numpy as np

from .._base.types import Array
from .._kernels.round.moments import compute_node_moments
from .._protocol.messages import ColumnModel


class FitMoments(NamedTuple):
    """Weighted means over each node's blocks. z is the posterior mean of the standardised b."""

    gram: Array  # (L, w, w) z z^H; a probe's entries are standardised by the measured noise
    score: Array  # (L, w + 1, w) the hat matrix I - cov(z), with z as its last row
    preconditioner: Array  # (L, w, w) from the gradient to the error in U and the probes' image
    loss: Array  # (L,) the residual, relative to y
    noise: Array  # (L,)
    spread: Array  # (L,) the noise level that the bulk of the residuals shows
    dof: Array  # (L,) the residual's degrees of freedom in one block
    penalty: Array  # (L,) what outliers and the integral over b add to a measurement's deviance


def compute_moments(
    sums: Array,
    row_counts: Array,
    model: ColumnModel,
    epsilon: float,
    information_ratio: float,
    is_blended: bool,
) -> FitMoments:
    """Read the sums of each node's fits, which cover `row_counts` measurements.

    A node with few or similar columns barely sees some directions. If `is_blended`, half of its
    curvature has the shape of the whole federation's, which keeps it from magnifying them.
    """
    has_prior = len(model.prior_factor) == model.rank
    fields = compute_node_moments(
        sums,
        row_counts,
        model.prior_factor if has_prior else np.eye(model.rank, dtype=model.basis.dtype),
        model.energies if is_blended and has_prior else None,
        model.fixed_column_count,
        model.width,
        model.noise,
        model.probe_ridge,
        information_ratio,
        epsilon,
    )
    return FitMoments(*fields)
