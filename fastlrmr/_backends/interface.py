"""The interface through which the nodes apply A, for any storage format."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from .._base.types import Array
from .._config import SolverConfig
from .._data.blocks import Batch, Blocks
from .._kernels.blocks.records import STEP_WEIGHT, WEIGHT
from .._kernels.round.prior import build_prior_equations
from .._protocol.messages import ColumnModel


class Likelihood(NamedTuple):
    """The statistical model of one block, apart from the prior's equations."""

    rank: int  # the leading real basis columns that are part of the fit; the others are probes
    noise: float  # the standard deviation of a measurement
    outlier_limit: float  # no row with a smaller squared residual is down-weighted
    energy_limit: float  # the mean y^2 above which the prior widens
    step_variance_limit: float  # a fit with a larger residual variance loses weight in the step
    outlier_sigmas: float
    trimming_sigmas: float
    block_variance_ratio: float
    max_refit_count: int


class Prior(NamedTuple):
    """A column model, in the form that the kernels take."""

    equations: Array | None  # (r + p, r + p + 1) [T, T mean], or None for least squares
    likelihood: Likelihood

    @classmethod
    def from_model(
        cls,
        model: ColumnModel,
        config: SolverConfig,
        epsilon: float,
        information_ratio: float = 1,
        is_mini_batch: bool = False,
    ) -> "Prior":
        rank = model.rank
        width = model.width
        has_prior = model.prior_factor.shape[0] == model.rank
        equations = None
        noise = np.inf
        energy_limit = outlier_limit = np.inf
        if has_prior:
            noise = model.noise / information_ratio**0.5
            probe_weight = model.probe_ridge**0.5 / noise
            equations = build_prior_equations(
                model.prior_mean, model.prior_factor, width, probe_weight
            )
            if model.widens_prior:
                energy_limit = config.block_variance_ratio * (model.total_energy + model.noise**2)
            outlier_limit = max(model.outlier_threshold, config.inexact_ratio * epsilon) ** 2
        parts = 2 if model.basis.dtype.kind == "c" else 1
        likelihood = Likelihood(
            parts * rank,
            float(noise),
            float(outlier_limit),
            float(energy_limit),
            config.batch_variance_ratio * noise**2 if is_mini_batch else np.inf,
            config.outlier_sigmas,
            config.trimming_sigmas,
            config.block_variance_ratio,
            config.max_refit_count,
        )
        return cls(equations, likelihood)


@dataclass(slots=True)
class SweepInput:
    """Some blocks' equations y = A basis b, after each node's gains and each row's weight."""

    blocks: Blocks
    batch: Batch
    y: Array  # laid out like the dataset's
    basis: Array  # (n, r)
    gains: Array  # (L, 2) each node's factors on A and on y
    row_weights: Array | None = None  # laid out like y
    tangent: tuple[Array, Array] | None = None  # a direction, (n, r), and B: y is A direction b

    @property
    def parts(self) -> int:
        """The real numbers in one entry of y."""
        return self.y.itemsize // self.y.real.itemsize


class PhaseSearch(NamedTuple):
    """How a fit of magnitudes finds their phases."""

    phases: Array  # laid out like y: the last estimates, or 0; the fit updates them
    starts: Array  # (k, r) real forms of b to search from


class LocalFit(NamedTuple):
    """Each block's own fit."""

    B: Array  # (p, r)
    statistics: Array  # (p, ...) in the kernel's order
    sums: Array  # (L, ...) likewise
    gradient: Array | None  # (L, n, r) the sum of -weight * A_k^H e_k b_k^H


def weigh_coefficients(B: Array, statistics: Array, rank: int) -> Array:
    """Return the factors on each fit's back-projection in the step, and in the probes' image."""
    weighted = B * statistics[:, STEP_WEIGHT, None]
    weighted[:, rank:] = B[:, rank:] * statistics[:, WEIGHT, None]
    return weighted


class Backend(Protocol):
    """Applies the A_k. e is y - A basis b, times the squared weight of each row."""

    is_preconditioned: bool  # whether its gradients already correct for unequal features

    def fit_blocks(
        self,
        sweep: SweepInput,
        prior: Prior,
        *,
        with_gradient: bool = True,
        multipliers: Array | None = None,
        search: PhaseSearch | None = None,
    ) -> LocalFit:
        """Fit each block's b. `multipliers`, (p, r), replace the weighted b in the gradient."""

    def factorize_blocks(self, sweep: SweepInput, prior: Prior, height: int) -> tuple[Array, Array]:
        """Return each block's transposed real factor, with `height` columns, and its ROW_WEIGHT."""

    def compute_residuals(
        self, sweep: SweepInput, B: Array, limits: Array | None = None
    ) -> tuple[Array, Array]:
        """Return e at a given B, (p, r), laid out like y, and each block's ROOT_SUM.

        `limits`, (p,), are those on the squares of outliers.
        """

    def compute_gradients(
        self, sweep: SweepInput, B: Array, multipliers: Array, limits: Array | None = None
    ) -> tuple[Array, Array]:
        """Like `compute_residuals`, with each node's sum of -A_k^H e_k multiplier_k^H for e."""

    def project_back(self, sweep: SweepInput, B: Array, is_plain: bool = False) -> Array:
        """Return each block's A_k^H e_k, (p, n), at a given B; if `is_plain`, unpreconditioned."""

    def apply_weighted_grams(self, sweep: SweepInput) -> Array:
        """Return each node's sum of A_k^H diag(y_k) A_k basis, (L, n, r), with one gain on A."""

    def compute_row_energies(self, V: Array) -> Array:
        """Return the squared norm of each row of each A_k V, laid out like y."""

    def find_nonfinite_entry(self, matrix: int) -> str | None:
        """Return where a matrix is not finite, if it is not."""
