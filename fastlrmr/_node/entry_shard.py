"""The observed entries of some columns in the agreed units, and the robust fit of each column."""

from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._backends import entries as backend
from .._backends.entries import LineLosses, LineModel, Lines
from .._base.types import Array
from .._config import SolverConfig
from .._data.entries import Entries
from .._data.entry_units import EntryUnits, compute_line_scales, measure_size
from .._protocol.entry_messages import EntryModel


class ColumnFit(NamedTuple):
    """The posterior of each b_k."""

    moments: Array  # (q, r + r (r + 1) / 2)
    prior_dof: Array  # (q,) the unknowns that the prior decides
    losses: LineLosses
    node_losses: Array  # (L,) the sums of squared residuals, with outliers clipped
    outlier_counts: Array  # (L,) in the columns that are not misfitted as a whole


class EntryColumns(NamedTuple):
    """The final fit of the columns in this process."""

    basis: Array  # (n, r) in the user's units
    B: Array  # (r, q) the same
    solved_mask: Array  # (q,) whether a column's entries determine it
    residuals: Array  # (q,) the root mean square of each column's, in the agreed units
    relative_losses: Array  # (L,)


def _adapt_limits(counts: Array, losses: LineLosses, limit: float, rank: int) -> Array:
    """Return each line's limit. Where most entries exceed it, the line's own fit is at fault."""
    is_misfit = 2 * losses.outlier_counts > counts + rank
    return limit * np.exp(is_misfit * losses.log_excess / np.maximum(losses.outlier_counts, 1))


def _find_consistent_lines(counts: Array, losses: LineLosses, rank: int) -> Array:
    """Mark the lines whose inliers outnumber their outliers by more than any fit achieves."""
    return (losses.outlier_counts == 0) | (counts - 2 * losses.outlier_counts > rank)


class EntryShard:
    """The entries of some nodes, divided by the scales of `units` and by one common `scale`."""

    def __init__(
        self,
        entries: Entries,
        node_offsets: Array,
        units: EntryUnits,
        scale: float,
        n_threads: int | None,
        config: SolverConfig,
    ) -> None:
        self.units = units
        self.scale = scale
        self._node_offsets = node_offsets
        self._n_threads = n_threads
        self._config = config
        self._row_scales, self._column_scales = compute_line_scales(entries, units, config)
        self._entries = entries.divide_lines(self._row_scales, self._column_scales * scale)
        self.columns = self._entries.columns
        self._counts = entries.counts
        self._all_columns = np.arange(len(self._counts))
        self._last_fit: tuple[tuple[Array, ...], ColumnFit] | None = None

    @cached_property
    def rows(self) -> Lines:
        return self._entries.rows_by_node(self._node_offsets)

    @cached_property
    def node_sizes(self) -> Array:
        """(L,) the typical size of each node's entries."""
        ranges = pairwise(self.columns.starts[self._node_offsets])
        return np.array([measure_size(self.columns.values[a:b], self._config) for a, b in ranges])

    def sum_by_node(self, values: Array) -> Array:
        return np.add.reduceat(values, self._node_offsets[:-1])

    def compute_relative_losses(self, fit: ColumnFit) -> Array:
        """Return each node's residual, with outliers clipped, over the size of its entries."""
        counts = np.maximum(self.sum_by_node(self._counts), 1)
        sizes = np.where(self.node_sizes > 0, self.node_sizes, 1)
        return np.sqrt(fit.node_losses / counts) / sizes

    def _create_column_model(self, model: EntryModel, column_moments: Array) -> LineModel:
        exponent = 2 if model.units.has_common_noise else 0
        return LineModel(
            table=model.row_moments,
            precisions=self._row_scales**exponent,
            own_means=column_moments[:, : model.rank],
            own_precisions=self._column_scales**exponent,
        )

    def _create_row_model(self, model: EntryModel, column_moments: Array) -> LineModel:
        columns = self._create_column_model(model, column_moments)
        return LineModel(column_moments, columns.own_precisions, model.basis, columns.precisions)

    def _solve_columns(self, model: EntryModel, sums: Array) -> tuple[Array, Array]:
        variance = model.noise**2
        return backend.compute_posteriors(sums, model.prior_equations, variance, self._n_threads)

    def _measure_columns(self, model: EntryModel, moments: Array, columns: Array) -> LineLosses:
        line_model = self._create_column_model(model, moments)
        limit = model.outlier_threshold**2
        return backend.compute_line_losses(
            self.columns, line_model, columns, limit, self._n_threads
        )

    def _sum_columns(self, model: EntryModel, moments: Array, columns: Array, limits: Any) -> Array:
        line_model = self._create_column_model(model, moments)
        return backend.compute_weighted_equations(
            self.columns, line_model, columns, limits, self._n_threads
        )

    def get_column_fit(self, model: EntryModel) -> ColumnFit:
        """Return the fit to a model. The checks at the end of a solve all share the last one."""
        scalars = model.noise, model.outlier_threshold, model.units.has_common_noise
        key = np.array(scalars), model.prior_equations, model.row_moments
        if self._last_fit is None or not all(map(np.array_equal, key, self._last_fit[0])):
            self._last_fit = None  # frees its memory first
            self._last_fit = key, self._fit_columns(model)
        return self._last_fit[1]

    def _fit_columns(self, model: EntryModel) -> ColumnFit:
        """Fit all columns as if the noise were Gaussian. Then reweight those with outliers."""
        if model.units.has_common_noise:
            zeros = np.zeros((len(self._counts), model.rank))
            sums = self._sum_columns(model, zeros, self._all_columns, np.inf)
        else:
            sums = backend.compute_normal_equations(
                self.columns, model.row_moments, self._n_threads
            )
        moments, prior_dof = self._solve_columns(model, sums)
        losses = self._measure_columns(model, moments, self._all_columns)
        limit = model.outlier_threshold**2
        columns = np.flatnonzero(losses.log_excess > self._config.weight_tolerance)
        for _ in range(self._config.max_refit_count):
            if not columns.size:
                break
            old = LineLosses(*(part[columns] for part in losses))
            limits = _adapt_limits(self._counts[columns], old, limit, model.rank)
            sums = self._sum_columns(model, moments, columns, limits)
            moments[columns], prior_dof[columns] = self._solve_columns(model, sums)
            new = self._measure_columns(model, moments, columns)
            for part, values in zip(losses, new, strict=True):
                part[columns] = values
            changes = (new.clipped - old.clipped) / limit + new.log_excess - old.log_excess
            columns = columns[abs(changes) > self._config.weight_tolerance]
        # A misfit column must show in the loss, or a local minimum would pass for an exact fit.
        limits = np.minimum(_adapt_limits(self._counts, losses, limit, model.rank), max(limit, 1))
        totals = losses.clipped + losses.outlier_counts * (limits - limit)
        outlier_counts = self.sum_by_node(losses.outlier_counts * (limits == limit))
        return ColumnFit(moments, prior_dof, losses, self.sum_by_node(totals), outlier_counts)

    def _measure_rows(self, model: EntryModel, fit: ColumnFit) -> LineLosses:
        rows = np.arange(len(self.rows.starts) - 1)
        line_model = self._create_row_model(model, fit.moments)
        limit = model.outlier_threshold**2
        return backend.compute_line_losses(self.rows, line_model, rows, limit, self._n_threads)

    def sum_row_equations(self, model: EntryModel, fit: ColumnFit) -> Array:
        """Return each node's weighted normal equations for each row, (L n, r + r (r + 1) / 2)."""
        sums = backend.compute_normal_equations(self.rows, fit.moments, self._n_threads)
        if model.units.has_common_noise or fit.losses.outlier_counts.any():
            losses = self._measure_rows(model, fit)
            rows = np.flatnonzero((losses.outlier_counts > 0) | model.units.has_common_noise)
            counts = np.diff(self.rows.starts)
            limits = _adapt_limits(counts, losses, model.outlier_threshold**2, model.rank)
            line_model = self._create_row_model(model, fit.moments)
            sums[rows] = backend.compute_weighted_equations(
                self.rows, line_model, rows, limits[rows], self._n_threads
            )
        return sums

    def sum_row_grams(self, model: EntryModel, fit: ColumnFit) -> Array:
        """Return the equations without weights or variances, or 0 where outliers dominate."""
        column_mask = _find_consistent_lines(self._counts, fit.losses, model.rank)
        moments = backend.create_point_moments(fit.moments[:, : model.rank] * column_mask[:, None])
        sums = backend.compute_normal_equations(self.rows, moments, self._n_threads)
        if fit.losses.outlier_counts.any():
            losses = self._measure_rows(model, fit)
            sums[~_find_consistent_lines(np.diff(self.rows.starts), losses, model.rank)] = 0
        return sums

    def sum_column_grams(self, basis: Array, row_mask: Array) -> tuple[Array, Array]:
        """Return a basis of U's span to which a row adds about 1, and each column's sums for it."""
        U = np.linalg.qr(basis)[0] * (row_mask[:, None] * len(basis) ** 0.5)
        moments = backend.create_point_moments(U)
        return U, backend.compute_normal_equations(self.columns, moments, self._n_threads)

    def finalize_columns(self, model: EntryModel, row_mask: Array) -> EntryColumns:
        """Fit the columns. Only the entries in the rows of `row_mask` can determine one."""
        fit = self.get_column_fit(model)
        sums = self.sum_column_grams(model.basis, row_mask)[1]
        is_consistent = _find_consistent_lines(self._counts, fit.losses, model.rank)
        return EntryColumns(
            basis=model.basis * self._row_scales[:, None],
            B=fit.moments[:, : model.rank].T * (self._column_scales * self.scale),
            solved_mask=is_consistent & ~backend.find_singular_lines(sums, self._n_threads),
            residuals=np.sqrt(fit.losses.clipped / np.maximum(self._counts, 1)),
            relative_losses=self.compute_relative_losses(fit),
        )
