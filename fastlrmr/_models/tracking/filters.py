"""A bank of Kalman filters for U, which differ in how fast they forget.

A batch's step measures the error in U, with a precision that the moments of its b_k give. Every
filter predicts that measurement before it uses it, and U follows the one that has predicted best.
Only differences between the filters' losses matter, so an error in the noise level cancels.
"""

from typing import NamedTuple

import numpy as np

from ..._base.linalg import adjoint
from ..._base.types import Array
from ..._config import SolverConfig
from ..._protocol.transform import project_out


class Measurement(NamedTuple):
    """What one batch shows of the error in U."""

    error: Array  # (n, r) the aggregate
    node_errors: Array  # (L, n, r) the estimates behind it
    information: Array  # (r, r) the inverse covariance of each row of `error`
    min_information: Array  # (r,) what a bound on the error, such as the residual, implies


class FilterBank(NamedTuple):
    """The filters, from the shortest memory to the longest."""

    offsets: Array  # (J, n, r) each filter's estimate, minus U
    information: Array  # (J, r, r) the discounted sum of the batches' information
    deviances: Array  # (J,) of the predictions, above that of the best filter

    @classmethod
    def create(cls, basis: Array, information: Array, config: SolverConfig) -> "FilterBank":
        """Return filters that all start at `basis`. The longest memory leads."""
        count = config.tracking_filter_count
        return cls(
            np.zeros((count, *basis.shape), basis.dtype),
            np.tile(information.astype(basis.dtype), (count, 1, 1)),
            np.linspace(config.decisive_deviance, 0, count),
        )

    @property
    def best_index(self) -> int:
        return int(self.deviances.argmin())

    @property
    def memory_lengths(self) -> Array:
        """The batches that each filter averages over: 1, 1.5, 2, 3, 5, 9 and so on."""
        indices = np.arange(len(self.deviances))
        return 1 + np.where(indices, 2.0**indices / 4, 0)

    def _score_predictions(self, measurement: Measurement) -> Array:
        """Return each filter's deviance on a batch, apart from a term that is the same for all.

        The median over the nodes of one number is far harder to bias than an aggregate of arrays.
        """
        offsets = self.offsets
        node_errors = measurement.node_errors
        weighted = (offsets @ measurement.information).reshape(len(offsets), -1)
        products = np.sort((node_errors.reshape(len(node_errors), -1).conj() @ weighted.T).real, 0)
        twice_median = products[len(products) // 2] + products[(len(products) - 1) // 2]
        return np.vecdot(offsets.reshape(weighted.shape), weighted).real + twice_median

    def update(self, measurement: Measurement, config: SolverConfig) -> tuple["FilterBank", Array]:
        """Return the filters after a batch, and the move from U to the best of them."""
        deviances = self.deviances + self._score_predictions(measurement)
        best_index = deviances.argmin()
        deviances -= deviances[best_index]
        discounts = 1 - 1 / self.memory_lengths
        information = self.information * discounts[:, None, None]
        deficits = np.maximum(measurement.min_information - information.diagonal(0, 1, 2).real, 0)
        information += measurement.information
        covariances = np.linalg.inv(information + deficits[:, None] * np.eye(deficits.shape[1]))
        gains = measurement.information @ covariances
        offsets = self.offsets - (self.offsets + measurement.error) @ gains
        move = offsets[best_index].copy()
        offsets -= move
        # A slower filter that has fallen behind would need its whole memory to catch up.
        is_stale = deviances > config.max_filter_deviance
        is_stale[:best_index] = False
        offsets[is_stale] = 0
        information[is_stale] = information[best_index]
        deviances[is_stale] = config.max_filter_deviance / 2
        deviances = np.minimum(deviances, config.max_filter_deviance)
        return FilterBank(offsets, information, deviances), move

    def change_basis(self, basis: Array, transition: Array) -> "FilterBank":
        """Follow U to `basis`, which is U `transition` apart from any new direction."""
        information = adjoint(transition) @ self.information @ transition
        return FilterBank(
            project_out(basis, self.offsets @ transition), information, self.deviances
        )
