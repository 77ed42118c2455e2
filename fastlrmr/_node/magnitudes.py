"""The nodes of a problem whose measurements have lost their sign or phase.

Their one state is each measurement's last phase. Unlike b, that stays valid when U changes.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy  # which loads a subpackage on first use

from .._backends.interface import LocalFit, PhaseSearch, Prior, SweepInput
from .._base.linalg import (
    adjoint,
    align_phases,
    compute_top_eigenpairs,
    gaussian,
    orthonormal,
    squared_norms,
    upper_median,
)
from .._base.types import Array
from .._config import SolverConfig
from .._data.blocks import Blocks
from .._kernels.blocks.records import DOF, ENERGY, LOSS, ROW_WEIGHT, TAIL_COST
from .._kernels.round.moments import compute_spreads
from .._protocol import messages
from .._protocol.messages import ColumnModel
from .._protocol.transform import Units
from . import final, spectral, steps
from .calibration import CalibratedShard, Calibration
from .sensing import SensingNodes
from .steps import Replies

MIN_MAGNITUDES_PER_RANK = 2  # of linear measurements' worth, to determine every generic b


def _compute_block_means(blocks: Blocks, values: Array) -> Array:
    """Return, for each row of each block in turn, the mean of its block's values."""
    indices = np.arange(len(blocks.rows)).repeat(blocks.rows)
    return (np.bincount(indices, values, len(blocks.rows)) / np.maximum(blocks.rows, 1))[indices]


def _compute_spectral_weights(sweep: SweepInput) -> Array:
    """Return weights, laid out like y, that grow with y^2 and sum to zero in each block."""
    blocks, weights, positions = sweep.blocks, np.zeros_like(sweep.y), sweep.blocks.positions()
    caps = 1.0 if sweep.row_weights is None else sweep.row_weights[positions] ** 2
    squares = spectral.compute_squares(sweep)[0][positions] * caps
    squares = np.minimum(squares, np.finfo(float).max ** 0.5)
    raw = squares / (squares + _compute_block_means(blocks, squares) + 1e-300)
    weights[positions] = (raw - _compute_block_means(blocks, raw)) * caps
    return weights


def _find_spectral_bases(node: CalibratedShard, request: messages.BasisRequest) -> Array:
    """Return the top eigenvectors of each node's sum of A_k^H diag(weights) A_k, by Lanczos."""
    shard, (n, rank), bases = node.shard, request.vectors.shape, []
    sweep = node.create_sweep(request.vectors, request.batch)
    sweep = replace(sweep, y=_compute_spectral_weights(sweep))
    for index, indices in enumerate(np.split(sweep.batch.picks, sweep.batch.bounds[1:-1])):
        batch = sweep.batch._replace(picks=indices, bounds=np.array([0, len(indices)]))
        own = replace(sweep, batch=batch, gains=sweep.gains[index : index + 1])
        basis, images = orthonormal(request.vectors), request.vectors[:, :0]
        while True:
            own = replace(own, basis=node.units.transform.apply(basis[:, images.shape[1] :]))
            product = shard.check_finite(shard.backend.apply_weighted_grams(own), own)
            images = np.hstack([images, node.transform_gradients(product * own.gains[0, 0])[0]])
            if images.shape[1] >= min(request.product_count * rank, n):
                break
            extended = orthonormal(np.hstack([basis, images[:, -rank:]]))
            basis = np.hstack([basis, extended[:, basis.shape[1] :]])
        bases.append(
            basis @ compute_top_eigenpairs(np.nan_to_num(adjoint(basis) @ images), rank)[1]
        )
    return np.stack(bases)


def _find_stuck_blocks(
    statistics: Array, sweep: SweepInput, noise: float, config: SolverConfig, epsilon: float
) -> Array:
    """Mark the blocks that leave more residual than rounding and their node's noise explain."""
    loss, energy, rows = statistics[:, [LOSS, ENERGY, ROW_WEIGHT]].T
    if not (stuck_mask := loss > epsilon * energy).any():
        return stuck_mask
    dof = np.maximum(sweep.parts * statistics[:, DOF], 1)
    variances, sizes = loss / scipy.special.chdtri(dof, 1 / 2), energy / np.maximum(rows, 1)
    for own in np.split(np.arange(len(loss)), sweep.batch.bounds[1:-1]):
        if (nonzero := own[energy[own] > 0]).size:
            # The median fails if most are stuck. What is left of U's error grows with a column.
            variance = min(upper_median(variances[nonzero]), config.misfit_ratio * noise**2)
            variance *= np.maximum(sizes[own] / upper_median(sizes[nonzero]), 1)
            quantiles = scipy.special.chdtri(dof[own], config.miss_probability / len(own))
            stuck_mask[own] &= loss[own] > variance * quantiles
    return stuck_mask & (energy > 0)


def _perturb_phases(sweep: SweepInput, phases: Array, levels: Array) -> Iterator[Array]:
    """Yield the phases of y under ever more noise, which turns the small measurements first."""
    signed, positions = sweep.y * phases, sweep.blocks.positions()
    if sweep.row_weights is not None:
        signed *= sweep.row_weights
    sizes = _compute_block_means(sweep.blocks, abs(signed[positions]))
    signed[positions] /= np.where(sizes > 0, sizes, 1)
    rng = np.random.default_rng(0)
    for level in levels.tolist():
        yield np.sign(signed + level * gaussian(rng, signed.shape, signed.dtype))


def _compute_deviances(B: Array, statistics: Array, prior: Prior, variances: Array) -> Array:
    """Return -2 log of each b's posterior density, up to a constant of its block."""
    assert prior.equations is not None
    loss, tail_cost, energy, rows = statistics[:, [LOSS, TAIL_COST, ENERGY, ROW_WEIGHT]].T
    widening = np.maximum(energy / (prior.likelihood.energy_limit * rows), 1)
    penalty = squared_norms(B @ prior.equations[:, :-1].T) / widening
    return (loss / variances + tail_cost + penalty) * (2 if B.dtype.kind == "c" else 1)


class MagnitudeNodes(SensingNodes):
    """Each fit first finds the phases that suit its block best, and is then a linear one."""

    @cached_property
    def _phases(self) -> Array:
        return np.zeros_like(self.shard.data.y)

    def _calibrate_rows(self, units: Units) -> Calibration:
        """Leave out the rows whose y is far too large, since the phase search is not robust."""
        shard, calibration = self.shard, super()._calibrate_rows(units)
        blocks, positions = shard.blocks, shard.blocks.positions()
        weights = calibration.row_weights
        weights = np.ones_like(shard.data.y.real) if weights is None else weights.copy()
        sizes = abs(shard.data.y[positions]) * weights[positions]
        scales = compute_spreads(
            _compute_block_means(blocks, np.sqrt(sizes)), np.ones(len(sizes)), 1
        )
        # A short block's scale is uncertain. And with other rows than Gaussian ones, a large y may
        # be the only one to measure a feature.
        min_scales = np.where(calibration.correlated_mask, np.inf, shard.median_y)
        fractions = np.minimum(shard.config.ample_magnitudes_per_rank / blocks.rows.clip(1), 1)
        min_scales = min_scales.repeat(blocks.columns) * np.sqrt(fractions)
        scales = np.maximum(scales, min_scales.repeat(blocks.rows))
        outliers = positions[sizes > shard.config.outlier_sigmas * scales / self.layout.parts**0.5]
        weights[outliers] = 0
        has_outliers = outliers.size and units.equalizes_rows
        return calibration._replace(row_weights=weights) if has_outliers else calibration

    def _create_search(self, model: ColumnModel) -> PhaseSearch:
        # Each round searches from other starts, and the same request from the same ones.
        rng = np.random.default_rng(np.float64(model.noise).view(np.uint64))
        shape = self.shard.config.phase_start_count, model.rank * self.layout.parts
        return PhaseSearch(self._phases, rng.standard_normal(shape))

    def _reply_initialization(self, node: CalibratedShard, request: messages.Request) -> Replies:
        if isinstance(request, messages.BasisRequest):
            return {"basis": _find_spectral_bases(node, request)}
        return super()._reply_initialization(node, request)

    def _weigh_outliers(self, node: CalibratedShard, model: ColumnModel, B: Array) -> Array | None:
        return node.calibration.row_weights

    def _create_signed_sweep(self, node: CalibratedShard, basis: Array, B: Array) -> SweepInput:
        sweep = node.create_sweep(basis)
        return replace(sweep, y=sweep.y * np.sign(steps.predict_measurements(node, basis, B)))

    def _create_shared_sweep(
        self, node: CalibratedShard, request: messages.FactorRequest | messages.SharedStepRequest
    ) -> SweepInput:
        if isinstance(request, messages.FactorRequest) and request.phase_reference.size:
            B = steps.tile_coefficients(node, request.phase_reference)
            return self._create_signed_sweep(node, request.model.basis, B)
        return super()._create_shared_sweep(node, request)

    def _refine_fit(
        self, node: CalibratedShard, model: ColumnModel, sweep: SweepInput, fit: LocalFit
    ) -> tuple[Array, Array, Array]:
        """Refit the columns that may have the wrong phases, and find those that stay in doubt."""
        config, layout, rank = self.shard.config, self._federation_layout, model.rank
        B, statistics, solved_mask = map(np.copy, super()._refine_fit(node, model, sweep, fit))
        # In linear measurements, with the phase that the entries of a complex b share left open.
        rows_per_rank = (statistics[:, ROW_WEIGHT].round() + layout.parts - 1) / layout.parts / rank
        solved_mask &= rows_per_rank >= MIN_MAGNITUDES_PER_RANK
        arguments = sweep, model.noise, config, layout.epsilon
        is_doubtful = rows_per_rank < config.ample_magnitudes_per_rank
        is_doubtful |= _find_stuck_blocks(statistics, *arguments)
        if (indices := np.flatnonzero(solved_mask & is_doubtful)).size:
            leads = self._refit_blocks(node, model, indices, B, statistics)
            # A column needs the evidence of a majority of its blocks, whose odds multiply.
            witness_count = layout.block_count // layout.q // 2 + 1
            solved_mask[indices] = leads > config.decisive_deviance / witness_count
        return B, statistics, solved_mask & ~_find_stuck_blocks(statistics, *arguments)

    def _refit_blocks(
        self, node: CalibratedShard, model: ColumnModel, indices: Array, B: Array, statistics: Array
    ) -> Array:
        """Give some blocks the best of many fits, and return its lead over the distant ones."""
        shard, config = self.shard, self.shard.config
        model = replace(model, probes=model.probes[:, :0])
        sweep = final.select_blocks(node.create_sweep(model.basis), indices)
        prior, width = steps.create_prior(node, model, self.layout), model.rank * sweep.parts
        loss, energy, rows = statistics[indices][:, [LOSS, ENERGY, ROW_WEIGHT]].T
        variances = np.maximum(model.noise**2, shard.epsilon * energy / rows)
        # The noise on y, over its size, that gives each refit its first phases.
        levels = np.geomspace(1 / 2, config.outlier_sigmas, config.phase_refit_count)
        if (loss <= shard.epsilon * energy).all():  # only other exact fits can compete with these
            levels = levels[:: config.phase_start_count]
        best = _compute_deviances(B[indices], statistics[indices], prior, variances)
        solutions, deviances = [B[indices].T], [best]
        for phases in _perturb_phases(sweep, self._phases, levels):
            search = PhaseSearch(phases, np.empty((0, width)))
            fit = shard.backend.fit_blocks(sweep, prior, with_gradient=False, search=search)
            solutions.append(fit.B.T)
            deviances.append(_compute_deviances(fit.B, fit.statistics, prior, variances))
            is_better, best = deviances[-1] < best, np.minimum(deviances[-1], best)
            B[indices[is_better]] = fit.B[is_better]
            statistics[indices[is_better]] = fit.statistics[is_better]
        chosen = B[indices].T
        distances = rows * (abs(align_phases(np.array(solutions), chosen) - chosen) ** 2).sum(
            axis=1
        )
        # Distant means outside the confidence region of the best fit, if its phases are right.
        is_distant = distances / variances > scipy.special.chdtri(width, config.miss_probability)
        return np.where(is_distant, deviances, np.inf).min(axis=0) - best
