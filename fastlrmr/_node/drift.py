"""How X moves when U moves along a direction that the measurements leave free."""

from typing import NamedTuple

import numpy as np

from .._base.linalg import squared_norms
from .._base.types import Array
from .._protocol.messages import ColumnModel, NullSpace
from .._protocol.transform import FeatureTransform


class Drift(NamedTuple):
    """The move is `left` times the transpose of `right`, relative to the size of a column."""

    left: Array  # (n, 2 r)
    right: Array  # (columns, 2 r)

    @classmethod
    def from_tangent(
        cls,
        model: ColumnModel,
        direction: Array,
        B: Array,
        fitted: Array,
        transform: FeatureTransform,
    ) -> "Drift":
        """`fitted` holds the coefficients with which U reproduces each A_k direction b_k."""
        left = transform.apply_stretches(np.hstack([direction, model.basis]))
        return cls(left, np.hstack([B, -fitted]) / model.total_energy**0.5)

    def measure_rows(self, columns: slice = slice(None)) -> Array:
        """Return how far each row moves, over some columns. An even move gives 1 in all."""
        right = self.right[columns]
        root = np.linalg.qr(right, mode="r") * (len(self.left) / len(right)) ** 0.5
        return np.sqrt(squared_norms(self.left @ root.T))

    def find_moved_columns(self, null_space: NullSpace) -> Array:
        """Mark the columns that move outside the rows that are already listed."""
        left: Array = np.delete(self.left, null_space.rows.astype(int), axis=0)
        root = np.asarray(np.linalg.qr(left, mode="r"))
        return squared_norms(self.right @ root.T) > null_space.resolution**2
