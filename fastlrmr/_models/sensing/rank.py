"""The rank, from the spectrum of the back-projected residuals Z, whose columns are A_k^H e_k.

The probes are a block power iteration on Z Z^H that rides on the rounds. Their Rayleigh quotients
are 1 on average for noise, and at most about the edge of the Marchenko-Pastur law.
"""

from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from ..._config import MAX_BYZANTINE_FRACTION, SolverConfig
from ..._protocol.layout import Layout
from ..._protocol.messages import ColumnModel
from .exchange import RoundData


class ProbeSpectrum(NamedTuple):
    quotients: list[float]  # descending
    directions: Array  # (n, p) after one more iteration, and not yet orthonormal
    threshold: float  # the quotient above which a probe is not noise

    def count_above(self, quotient: float) -> int:
        return len([value for value in self.quotients if value > quotient])


def compute_supported_rank(layout: Layout, fixed_column_count: int) -> int:
    """Return the highest rank whose U the measurements of the honest nodes can determine."""
    low, high = fixed_column_count + 1, min(layout.n, layout.q + fixed_column_count)
    for rank in range(low + 1, high + 1):
        count = layout.measurement_count * layout.information_ratio
        dof = max(count - rank * layout.q, count / (rank + 1))
        if dof * (1 - MAX_BYZANTINE_FRACTION) < layout.count_unknowns(rank, fixed_column_count):
            return rank - 1
    return max(low, high)


def compute_noise_edge(n: int, fit_count: float) -> float:
    return (1 + (n / fit_count) ** 0.5) ** 2


def iterate_probes(
    model: ColumnModel,
    data: RoundData,
    image: Array | None,
    error: Array,
    noise: float,
    dispersion: float,
    edge_fraction: float,
    config: SolverConfig,
) -> ProbeSpectrum:
    """Return the quotients and the next probes, without what the error in U contributes to Z.

    `image` is Z Z^H times the probes, `error` is the estimated error in U, and `noise` allows for
    the part of the residual that U has absorbed. The probes can only exploit the noise of columns
    that they have been iterated on, so a mini-batch needs `edge_fraction` of the edge's margin.
    """
    if image is None:
        return ProbeSpectrum([], model.probes, np.inf)
    quotients, rotation, cross_moments = data.reports.compute_probe_quotients(
        model.prior_mean, model.prior_factor, model.fixed_column_count, config.winsor_ratio
    )
    directions = (image + error.dot(cross_moments * (data.dof**0.5 / noise))).dot(rotation)
    # The shift by the mean eigenvalue speeds the iteration up, most of all if q is far above n.
    shifts = [max(quotient - 1, config.flat_curvature) for quotient in quotients]
    directions += model.probes.dot(rotation * shifts)
    sampling_error = ((len(quotients) + config.probe_margin) / data.batch_fit_count) ** 0.5
    edge_margin = compute_noise_edge(len(image), data.fit_count) ** 0.5 - 1
    threshold = dispersion * (1 + edge_fraction * edge_margin + sampling_error) ** 2
    scale = (data.noise / noise) ** 2
    return ProbeSpectrum([quotient * scale for quotient in quotients], directions, threshold)


def count_significant_directions(
    model: ColumnModel, data: RoundData, dispersion: float, min_variance: float
) -> int:
    """Return the rank without the directions that are no stronger than noise can make one."""
    edge, first = compute_noise_edge(len(model.basis), data.fit_count), model.fixed_column_count
    limit = (dispersion * edge - 1) * max(model.noise**2 / data.dof, min_variance)
    return max(first + sum([energy > limit for energy in model.energies.tolist()[first:]]), 1)
