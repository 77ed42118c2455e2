"""Tell which columns a final fit determines. The server uses the same tests on shared columns."""

from dataclasses import dataclass, replace

import numpy as np

from .._backends.factors import compute_min_eigenvalues
from .._backends.interface import Prior, SweepInput
from .._base.linalg import compute_qr
from .._base.types import Array
from .._config import SolverConfig
from .._data.blocks import Batch
from .._kernels.blocks.records import DOF, ENERGY, LOSS, ROW_WEIGHT
from .._kernels.round.agreement import find_upper_median
from .._protocol.messages import ColumnModel
from .._protocol.transform import Units
from .shard import Shard


def select_blocks(sweep: SweepInput, indices: Array) -> SweepInput:
    """Return the equations of some blocks, which are given in ascending order."""
    return replace(sweep, batch=Batch(indices, np.searchsorted(indices, sweep.blocks.bounds)))


def find_misfits(
    statistics: Array, noise: Array | float, config: SolverConfig, epsilon: float
) -> Array:
    """Mark the fits that leave far more residual than both rounding and the noise explain."""
    loss, energy = statistics[:, LOSS], statistics[:, ENERGY]
    expected = noise**2 * np.maximum(statistics[:, DOF], 1)
    tolerance = max(config.default_tolerance, config.rounding_ratio * epsilon)
    rounding = (config.inexact_ratio * tolerance) ** 2 * (energy + find_upper_median(energy))
    return loss > np.maximum(config.misfit_ratio * expected, rounding)


def find_doubtful_columns(statistics: Array, rank: int, config: SolverConfig) -> Array:
    """Return the fits in which the prior, or a dropped pivot, may stand in for a direction."""
    unfitted = rank - (statistics[:, ROW_WEIGHT] - statistics[:, DOF])
    limit = find_upper_median(unfitted) / config.singular_eigenvalue**0.5
    return np.flatnonzero(unfitted > min(max(limit, config.singular_eigenvalue), 1 / 2))


def find_deficient_blocks(shard: Shard, sweep: SweepInput, prior: Prior, indices: Array) -> Array:
    """Mark those of some blocks whose rows of A U have dependent columns."""
    if not indices.size:
        return np.empty(0, bool)
    width = sweep.parts * sweep.basis.shape[1]
    factors = shard.backend.factorize_blocks(select_blocks(sweep, indices), prior, width + 1)[0]
    eigenvalues = compute_min_eigenvalues(factors[None], np.ones((1, len(indices))), width)
    return eigenvalues <= shard.config.singular_eigenvalue


def clear_zero_columns(B: Array, statistics: Array, epsilon: float) -> Array:
    """Remove the rounding error that a prior leaves in the b of a column whose y is zero."""
    return np.where((statistics[:, ENERGY, None] == 0) & (abs(B) <= epsilon**0.5), 0, B)


def factorize_basis(model: ColumnModel, units: Units) -> tuple[Array, Array]:
    """Return the orthonormal U in the user's units, and the map from b to its coefficients."""
    U, R = compute_qr(units.transform.apply(model.basis))
    return U, R * units.scale


@dataclass(frozen=True)
class OwnColumns:
    """The final fit of the columns that the nodes of this process keep."""

    model: ColumnModel
    units: Units
    B: Array  # (blocks, r) in the solver's units
    statistics: Array
    solved_mask: Array  # (blocks,) whether a block's own rows determine its part of X
    losses: Array  # (L,) relative to y
    noises: Array  # (L,) in the solver's units

    def convert_to_user_units(self) -> tuple[Array, Array]:
        """Return U and B, (r, blocks)."""
        U, R = factorize_basis(self.model, self.units)
        return U, R @ self.B.T
