"""The iterate of matrix completion, and the changes of its directions.

A prior is held as its vectors' average moments, (r + 1, r): the mean of v v^T above that of v.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._backends import entries as backend
from ..._base.types import Array
from ..._config import SolverConfig
from ..._data.entry_units import EntryUnits
from ..._protocol.entry_messages import EntryModel
from ...aggregators._rules import Aggregator

TINY = 1e-100  # keeps the directions of an X of zeros from vanishing


@dataclass(frozen=True)
class CompletionState:
    """After a warm-up, the b_k have a second moment of I, and U lies along X's singular vectors."""

    row_moments: Array  # (n, r + r (r + 1) / 2) the posterior of each row of U
    row_prior: Array
    column_prior: Array
    aggregator: Aggregator  # this descent's own, in case the user's rule has state
    row_scales: Array  # (n, 1) by which the last round made the noise of all rows' gradients alike
    units: EntryUnits
    noise: float = 1.0  # as the last round measured it
    annealed_noise: float = 1.0  # as the fits assume it
    outlier_noise: float = 1.0  # as the test for outliers assumes it
    inlier_ratio: float = 1.0  # the noise without the outliers, over that with them clipped
    overfit: float = 0.0  # the unknowns of U that the entries decide, for each entry
    previous_step: Array | None = None  # if it had momentum
    momentum_round_count: int = 0  # since the last restart
    new_direction_count: int = 0  # the last columns of U, until their priors are learned
    warmup_round_count: int = 0  # the rounds of power iteration that remain for them
    pruning_noise: float = np.inf  # the annealed noise at which a direction was last dropped

    @property
    def rank(self) -> int:
        return self.row_prior.shape[1]

    @cached_property
    def means(self) -> Array:
        """(n, r) U."""
        means = self.row_moments[:, : self.rank].copy()
        means[: self.rank] += TINY * np.eye(self.rank)
        return means

    @cached_property
    def energies(self) -> Array:
        """(r,) each direction's mean square in an entry."""
        return np.einsum("ij,ij->j", self.means, self.means) / len(self.means)

    @cached_property
    def basis(self) -> Array:
        """U with columns of unit length, which are orthogonal."""
        return self.means / np.sqrt(self.energies * len(self.means))

    def compute_prior_equations(self, prior: Array, config: SolverConfig) -> Array:
        """Return [T, T mean] for the Gaussian of precision T^T T, with T upper triangular.

        An offset is a direction whose coefficients do not vary. The floor on their variance adds
        a negligible part of the noise to an entry, however large the offset is.
        """
        second_moment, mean = prior[:-1], prior[-1]
        sizes = np.sqrt(abs(second_moment.diagonal())) + TINY
        covariance = (second_moment - np.outer(mean, mean)) / np.outer(sizes, sizes)
        floors = config.min_prior_variance / (1 + self.energies / self.annealed_noise**2)
        values, vectors = np.linalg.eigh(covariance + np.diag(floors))
        deviations = np.sqrt(np.maximum(values, max(floors.min(), np.finfo(float).eps)))
        T = np.linalg.qr((vectors / deviations).T, mode="r") / sizes
        return np.column_stack([T, T @ mean])

    def create_entry_model(self, config: SolverConfig) -> EntryModel:
        equations = self.compute_prior_equations(self.column_prior, config)
        inlier_noise = self.inlier_ratio * self.annealed_noise
        threshold = config.outlier_sigmas * max(
            self.outlier_noise, inlier_noise, self.units.tied_spread
        )
        return EntryModel(
            self.row_moments, equations, self.annealed_noise, threshold, self.units, self.overfit
        )


def _extend_prior(prior: Array, rank: int, variances: Array) -> Array:
    """Return the prior of the first `rank` directions, and of new ones with a mean of zero."""
    extended = (
        np.eye(rank + len(variances) + 1, rank + len(variances)) * np.r_[np.zeros(rank), variances]
    )
    extended[:rank, :rank] = prior[:rank, :rank]
    extended[-1, :rank] = prior[-1, :rank]
    return extended


def append_directions(
    state: CompletionState, rank: int, directions: Array, config: SolverConfig
) -> CompletionState:
    """Return the first `rank` directions and new ones, none of which is far below the noise."""
    (n, count), kept = directions.shape, state.means[:, :rank]
    Q, R = np.linalg.qr(np.hstack([kept, directions]))
    axes, sizes, _ = np.linalg.svd(R[rank:, rank:])
    min_variance = config.new_direction_fraction * state.noise**2 / count
    variances = np.maximum(sizes**2 / n, min_variance)
    added = Q[:, rank:] @ axes * np.sqrt(n * variances)
    moments = backend.create_point_moments(np.hstack([kept, added]))
    kept_triangles = state.row_moments[:, state.rank :][:, : rank * (rank + 1) // 2]
    moments[:, rank + count :][:, : kept_triangles.shape[1]] = kept_triangles
    return replace(
        state,
        row_moments=moments,
        row_prior=_extend_prior(state.row_prior, rank, variances),
        column_prior=_extend_prior(state.column_prior, rank, np.ones(count)),
        previous_step=None,
        new_direction_count=count,
    )


def transform_state(state: CompletionState, on_rows: Array, on_columns: Array) -> CompletionState:
    """Return the state of U on_rows and on_columns^T B, with the prior that those rows give."""
    moments = backend.transform_moments(state.row_moments, on_rows)
    prior, step = state.column_prior @ on_columns, state.previous_step
    return replace(
        state,
        row_moments=moments,
        row_prior=backend.average_moments(moments),
        column_prior=np.vstack([on_columns.T @ prior[:-1], prior[-1]]),
        previous_step=None if step is None else step @ on_rows,
    )
