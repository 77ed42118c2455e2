"""Bring each node's rows to unit scale in the agreed units."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._backends.interface import SweepInput
from .._base.linalg import adjoint, compute_positive_median, squared_norms
from .._base.types import Array
from .._kernels.round.batches import count_batch_rows
from .._protocol.messages import FULL_BATCH, BatchSpec
from .._protocol.transform import FeatureTransform, Units
from .shard import Shard


def _invert_safely(values: Array) -> Array:
    return 1 / np.where((values > np.finfo(float).tiny) & (values < np.inf), values, 1.0)


def _estimate_row_energies(shard: Shard, transform: FeatureTransform, gain: float) -> Array:
    """Return the mean square of each row's entries, from random signs if there are many."""
    n, count = shard.data.n, shard.config.sample_row_count
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (n, count)) / count**0.5
    vectors = transform.apply(np.eye(n) if n <= count else signs) * (gain / n**0.5)
    with np.errstate(all="ignore"):  # the first sweep reports an A that is not finite
        return np.nan_to_num(shard.backend.compute_row_energies(vectors).astype(float), posinf=0)


def _cap_rows(shard: Shard, energies: Array, node_mask: Array) -> tuple[Array, Array, Array]:
    """Return weights that cap some nodes' rows, then each node's mean energy and dispersion."""
    blocks, weights = shard.blocks, np.ones(len(energies), shard.data.y.real.dtype)
    positions, offsets = blocks.positions(), np.r_[0, blocks.measurements.cumsum()]
    for node, (first, last) in enumerate(pairwise(offsets)):
        if node_mask[node] and last > first:
            own = positions[first:last]
            limit = (
                shard.config.block_variance_ratio * compute_positive_median(energies[own]) + 1e-300
            )
            weights[own] = np.sqrt(limit / np.maximum(energies[own], limit))
    owners = np.arange(shard.node_count).repeat(blocks.measurements)
    capped = (energies * weights * weights)[positions]
    counts = np.maximum(np.add.reduceat(blocks.valid_rows, blocks.bounds[:-1]), 1)
    means = np.bincount(owners, capped, shard.node_count) / counts
    relative = capped * _invert_safely(means)[owners]
    return weights, means, np.bincount(owners, relative**2, shard.node_count) / counts


def detect_row_correlation(rows: Array, max_ratio: float) -> Array:
    """Mark the nodes whose sample, (L, s, n), has other angles than independent Gaussian rows.

    The squared cosines' mean shows correlated features. Their kurtosis shows sparse or repeated
    rows, and columns that measure different subspaces.
    """
    _, count, n = rows.shape
    directions = rows * _invert_safely(np.sqrt(squared_norms(rows)))[..., None]
    squares = n * abs(directions @ adjoint(directions)) ** 2 * (1 - np.eye(count))
    means, moments = (np.sum(squares**power, axis=(1, 2)) / (count**2 - count) for power in (1, 2))
    kurtosis = 2 if rows.dtype.kind == "c" else 3
    return (
        (means > max_ratio) | (means * max_ratio < 1) | (moments > max_ratio * kurtosis * means**2)
    )


class Calibration(NamedTuple):
    """What each node derives from its own rows and the agreed transform."""

    gains: Array  # (L,) on A, to make the variance of its entries about 1
    row_weights: Array | None  # laid out like y
    correlated_mask: Array  # (L,) the nodes whose rows are unlike independent Gaussian ones
    dispersions: Array  # (L,) the mean squared row energy over the squared mean; 0 for even rows


def calibrate_rows(shard: Shard, units: Units) -> Calibration:
    """Look at a sample of the rows, and at all of them if they differ much in size."""
    config, sample = shard.config, shard.sample_rows()
    rows = units.transform.apply_adjoint(sample)
    shrinkage = _invert_safely(abs(rows).max(axis=(1, 2)).astype(float))  # against overflow
    rows = rows * shrinkage[:, None, None]
    energies = squared_norms(rows) / shard.data.n
    exact_gains = shrinkage * np.sqrt(_invert_safely(energies[:, :-1].mean(axis=1)))
    gains = 2 ** (np.round(config.gain_steps * np.log2(exact_gains)) / config.gain_steps)
    if not units.equalizes_rows or shard.backend.is_preconditioned:
        return Calibration(gains, None, *np.zeros((2, shard.node_count)))
    correlated_mask = detect_row_correlation(rows[:, :-1], config.max_alignment_ratio)
    # A feature that is constant within each A_k, as an intercept is, can stand in for others.
    correlated_mask |= (sample[:, :-1:2] == sample[:, 1::2]).all(axis=1).any(axis=1)
    medians = np.sort(energies)[:, config.sample_row_count // 2]
    uneven_mask = energies.max(axis=1) >= config.block_variance_ratio * medians
    if not uneven_mask.any():
        return Calibration(gains, None, correlated_mask, np.zeros(shard.node_count))
    gain = float(np.median(gains))
    energies = _estimate_row_energies(shard, units.transform, gain)
    weights, mean_energies, dispersions = _cap_rows(shard, energies, uneven_mask)
    gains = np.where(uneven_mask, gain * np.sqrt(_invert_safely(mean_energies)), gains)
    return Calibration(gains, weights, correlated_mask, dispersions * uneven_mask)


@dataclass(frozen=True, eq=False)
class CalibratedShard:
    """A shard in the agreed units."""

    shard: Shard
    units: Units
    calibration: Calibration
    max_column_count: int  # of any node of the federation, to which a batch's size refers

    @cached_property
    def gains(self) -> Array:
        return self.calibration.gains[:, None] / [1, self.units.scale]

    @cached_property
    def squared_row_weights(self) -> Array:
        y, weights = self.shard.data.y, self.calibration.row_weights
        return np.ones_like(y) if weights is None else np.square(weights, dtype=y.dtype)

    def create_sweep(self, basis: Array, spec: BatchSpec = FULL_BATCH) -> SweepInput:
        """Return the equations of a batch, for a basis in the solver's coordinates."""
        blocks = self.shard.blocks
        batch = blocks.batch(spec.offset, spec.size, self.max_column_count)
        if spec.fold_count > 1:
            blocks = blocks.fold(spec.fold, spec.fold_count)
        basis, weights = self.units.transform.apply(basis), self.calibration.row_weights
        return SweepInput(blocks, batch, self.shard.data.y, basis, self.gains, weights)

    def transform_gradients(self, gradients: Array) -> Array:
        """Return (L, n, r) gradients in the solver's coordinates."""
        if not self.units.transform.scales.size:
            return gradients
        return self.units.transform.apply_adjoint(gradients.swapaxes(1, 2)).swapaxes(1, 2)


def count_rows(sweep: SweepInput) -> Array:
    """Return each node's number of measurements in a sweep, and at least 1."""
    return count_batch_rows(sweep.blocks.valid_rows, *sweep.batch)
