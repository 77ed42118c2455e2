"""View sharing: a frame takes the frequencies that it lacks from its neighbours in time."""

import numpy as np

from .._kernels.mri.residuals import Sharing
from .._kernels.mri.vectors import LANES, pack_matrix
from ._scan import Scan, power

_OWN_WEIGHT = 2.0**30  # beside a frame's own sample, the others vanish in single precision
_NEIGHBOUR_WEIGHT = 0.6  # of a sample that is one frame away; it falls geometrically
_AVERAGE_WEIGHT = 0.1  # of the time average, which dominates from about five frames from a sample
_RESIDUAL_WEIGHT = 0.4  # as _NEIGHBOUR_WEIGHT, for residuals, which decorrelate faster than images
_ZERO_WEIGHT = 0.25  # a frame takes about half of a residual that is one or two frames away
_MIN_LAG_WEIGHT = 1e-4  # a sample with a lower weight is not shared, which bounds the cost
_MIN_SHARING_WEIGHT = 1e-4  # keeps the weight of zero far below _OWN_WEIGHT


def _compute_change_between_visits(scan: Scan) -> float:
    """Return the fraction of the power by which a sample differs from the previous one."""
    first = scan.starts[1]  # frequency zero would outweigh the others
    samples = scan.samples[:, first:]
    is_repeat = np.diff(scan.frequency_indices[first:]) == 0
    powers = power(samples).sum(axis=0)
    changes = power(np.diff(samples)).sum(axis=0)
    return float(changes @ is_repeat / ((powers[1:] + powers[:-1]) @ is_repeat or 1))


def _build_sharing(count: int, decay: float, average_weight: float) -> Sharing:
    """Return unit gains, and weights that fall by the factor `decay` with each frame of lag."""
    max_lag = int(np.log(_MIN_LAG_WEIGHT) / np.log(decay))
    lags = abs(np.arange(-max_lag, max_lag + LANES)[:, None] - np.arange(LANES))
    weights = np.where(lags, decay**lags * (lags <= max_lag), _OWN_WEIGHT)
    return Sharing(pack_matrix(weights), average_weight, 0.0, np.ones(count + 1))


class ViewSharing:
    """The weights with which the residuals of a scan reach the other frames."""

    def __init__(self, scan: Scan) -> None:
        powers = scan.powers / np.maximum(scan.visits, 1)
        varying_fraction = 1 - powers[0, 0] / (powers.sum() or 1)  # the mean does not alias
        # The error of shared samples, as a fraction of the frames' root mean square.
        self.aliasing = float(_compute_change_between_visits(scan) * varying_fraction) ** 0.5
        # Fits every sample exactly, for the initialisation and the last step.
        self.for_samples = _build_sharing(scan.count, _NEIGHBOUR_WEIGHT, _AVERAGE_WEIGHT)
        self.for_residuals = _build_sharing(scan.count, _RESIDUAL_WEIGHT, 0.0)

    def build_preconditioner(self, gain: float, weight: float) -> Sharing:
        """Return the sharing of one step, which is the plain gradient times `gain` at weight 0.

        The gain falls to 1 at a frequency that all frames sample, where more would oscillate.
        """
        zero_weight = _ZERO_WEIGHT / max(weight, _MIN_SHARING_WEIGHT)
        gains = np.linspace(gain, 1, len(self.for_residuals.gains))
        return self.for_residuals._replace(zero_weight=zero_weight, gains=gains)
