"""The units that the federation agrees on: one scale for X, and a change of features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._base.linalg import adjoint, orthonormal, squared_norms
from .._base.types import Array


def project_out(basis: Array, vectors: Array) -> Array:
    """Return the part of `vectors` that is orthogonal to an orthonormal basis."""
    return vectors - basis @ (adjoint(basis) @ vectors)


@dataclass(frozen=True, eq=False)
class FeatureTransform:
    """x = T v, where T stretches some orthonormal axes and then scales each feature.

    The solver works on v, as if each A_k were A_k T. With no scales, T is the identity.
    """

    scales: Array  # (n,)
    axes: Array  # (n, k)
    stretches: Array  # (k,)
    null_count: int = 0  # the leading axes, which no row measures; their stretch is 0

    @property
    def nbytes(self) -> int:
        return self.scales.nbytes + self.axes.nbytes + self.stretches.nbytes

    @cached_property
    def _null_space(self) -> Array:
        """An orthonormal basis of the x that every A_k maps to zero."""
        return orthonormal(self.scales[:, None] * self.axes[:, : self.null_count])

    def find_unmeasured_rows(self, epsilon: float) -> Array:
        """Return the rows of X that take part in a direction which no row of A measures."""
        if not self.null_count:
            return np.empty(0, int)
        return np.flatnonzero(squared_norms(self.axes[:, : self.null_count]) > epsilon**0.5)

    def remove_null_space(self, V: Array) -> Array:
        return project_out(self.axes[:, : self.null_count], V) if self.null_count else V

    def apply_stretches(self, V: Array) -> Array:
        """Return T V, but with each feature still at unit variance."""
        return self._stretch(V, self.stretches)

    def _stretch(self, vectors: Array, factors: Array) -> Array:
        if not factors.size:
            return vectors
        components = adjoint(adjoint(vectors) @ self.axes)  # so that `axes` is not copied
        return vectors + self.axes @ (components * (factors - 1)[:, None])

    def apply(self, V: Array) -> Array:
        """Return T V, or the smallest vectors that give the same measurements."""
        U = self.scales[:, None] * self.apply_stretches(V) if self.scales.size else V
        return project_out(self._null_space, U) if self.null_count else U

    def apply_inverse(self, U: Array) -> Array:
        if not self.scales.size:
            return U
        factors = np.r_[np.zeros(self.null_count), 1 / self.stretches[self.null_count :]]
        return self._stretch(U / self.scales[:, None], factors)

    def apply_adjoint(self, vectors: Array) -> Array:
        """Return T^H times each vector along the last axis, as a back-projection needs."""
        if not self.scales.size:
            return vectors
        columns = (vectors * self.scales).reshape(-1, len(self.scales)).T
        return self._stretch(columns, self.stretches).T.reshape(vectors.shape)


IDENTITY = FeatureTransform(np.empty(0), np.empty(0), np.empty(0))


@dataclass(frozen=True, eq=False)
class Units:
    """The units of every request and reply."""

    scale: float = 1.0  # the typical size of a column of X
    transform: FeatureTransform = IDENTITY
    equalizes_rows: bool = False  # whether a node scales down its unusually large rows
