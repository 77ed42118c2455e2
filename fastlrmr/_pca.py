"""What federated PCA returns. Pickles name this module, so it stays here."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._base.arrays import convert_to_double
from ._base.labels import Labels, check_label_order, get_axis_labels
from ._base.types import Array
from ._base.validation import check_finite


@dataclass(frozen=True, eq=False, repr=False)
class PCAResult:
    """The principal components, and the server's assessment of each node.

    Attributes
    ----------
    U : ndarray of shape (n, rank)
        Orthonormal components in order of falling variance, as float64 or complex128. The largest
        entry of each is real and positive.
    weights : ndarray of shape (L,)
        Each node's weight in the subspace, or in a power method's last iteration. They sum to 1.
    suspects : list of int
        The nodes whose answer was unusable, whose basis (or their group's) was plainly wrong, or
        whose mean was too far from the others' to count.
    mean : ndarray of shape (n,)
        The robust mean of the samples with `center=True`, and otherwise zero.
    explained_variance : ndarray of shape (rank,)
        The variance along each component; without centring, the mean square.
    explained_variance_ratio : ndarray of shape (rank,)
        That, as a share of the total variance.
    feature_labels : list or None
        The column labels of the shards, if they had any. `transform` checks their order.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> lr.federated_pca([[[3, 4]], [[6, 8]], [[4, -3]]], rank=1)
    PCAResult(n=2, rank=1, nodes=3, suspects=[2])
    """

    U: Array
    weights: Array
    suspects: list[int]
    mean: Array
    explained_variance: Array
    explained_variance_ratio: Array
    feature_labels: Labels = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        n, rank = state["U"].shape  # 0.1.0 pickled no mean and no variances
        names = ("explained_variance", "explained_variance_ratio")
        unknown = {name: np.full(rank, np.nan) for name in names}
        self.__dict__.update({"mean": np.zeros(n), **unknown, **state})

    def transform(self, samples: ArrayLike) -> Array:
        """Return the coordinates of samples along the components, after subtracting `mean`.

        Parameters
        ----------
        samples : array_like of shape (count, n) or (n,)

        Returns
        -------
        ndarray of shape (count, rank) or (rank,)
            `coordinates @ U.T + mean` maps them back.

        Examples
        --------
        >>> import fastlrmr as lr
        >>> lr.federated_pca([[[1, 1], [7, 9]]], rank=1, center=True).transform([7, 9]).round(9)
        array([5.])
        """
        labels = get_axis_labels(samples, -1)
        check_label_order([("the shards", self.feature_labels), ("samples", labels)])
        array, n = convert_to_double("samples", samples), len(self.U)
        if array.ndim not in (1, 2) or array.shape[-1] != n:
            raise ValueError(f"samples must have shape (count, {n}) or ({n},); got {array.shape}")
        check_finite("samples", np.atleast_2d(array))
        return (array - self.mean) @ self.U.conj()

    def __repr__(self) -> str:
        n, rank = self.U.shape
        return f"PCAResult(n={n}, rank={rank}, nodes={len(self.weights)}, suspects={self.suspects})"
