"""Nodes that hold the observed entries of some columns, and fit each b_k to an uncertain U.

A reply depends only on the entries and the request. What is kept between requests is a cache.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._backends import entries as backend
from .._base.types import Array
from .._config import CONFIG, SolverConfig
from .._data import entry_units
from .._data.entries import Entries
from .._data.entry_units import EntryUnits, LogSpreads
from .._data.splits import NodeSizes, compute_shard_edges
from .._protocol import entry_messages as messages
from .._protocol.entry_messages import EntryModel
from .._protocol.layout import Layout
from .._protocol.messages import ScaleRequest
from .._protocol.transport import Envelope
from .entry_shard import ColumnFit, EntryColumns, EntryShard

Replies = dict[str, Array]


class _Linearization(NamedTuple):
    """What the curvature products at one fit share."""

    fit: ColumnFit
    row_mask: Array
    U: Array  # (n, r) with zeros in the rows that do not count
    B: Array  # (q, r)
    inverse_grams: Array  # (q, r (r + 1) / 2) of the rows of U that each column observes


class EntryNodes:
    """All the nodes of a federation or, under MPI, this rank's one node."""

    def __init__(
        self,
        entries: Entries,
        node_sizes: NodeSizes,
        n_threads: int | None,
        config: SolverConfig = CONFIG,
    ) -> None:
        counts = entries.counts
        offsets = compute_shard_edges(node_sizes, np.array([len(counts)]), "columns")[:, 0]
        shard_sizes = np.diff(entries.columns.starts[offsets])
        if not shard_sizes.all():
            raise ValueError(
                f"node {shard_sizes.argmin()} has no observed entries; use fewer nodes"
            )
        self.layout = Layout(
            n=entries.n,
            q=len(counts),
            split="columns",
            column_counts=np.diff(offsets),
            shard_sizes=shard_sizes,
            max_rows=np.maximum.reduceat(counts, offsets[:-1]),
            min_rows=int(counts.min()),
            is_complex=False,
            epsilon=entries.epsilon,
        )
        self.config = config
        self.entries = entries
        self.own_columns: EntryColumns | None = None  # of the last EntryFinalRequest
        self._shard: EntryShard | None = None
        self._node_offsets = offsets
        self._n_threads = n_threads
        self._sum_weight = 1.0
        self._linearization: _Linearization | None = None

    def join_federation(self, layout: Layout, index: int) -> None:
        """Act as node `index`, and scale the sums over the entries to its capped size there."""
        self._sum_weight = float(layout.shard_sizes[index] / self.layout.measurement_count)

    def exchange(self, envelope: Envelope) -> Replies:
        request, scale = envelope.request, envelope.units.scale
        match request:
            case ScaleRequest():
                return {"scale": self._get_shard(EntryUnits(), 1.0).node_sizes}
            case messages.EntryScaleRequest(units):
                return {"scale": self._get_shard(units, 1.0).node_sizes}
            case messages.EntrySpreadRequest():
                return self._reply_spreads()
            case messages.EntryStepRequest(model):
                self._linearization = None
                return self._reply_step(self._get_shard(model.units, scale), model)
            case messages.EntryGramRequest(model):
                shard = self._get_shard(model.units, scale)
                sums = shard.sum_row_grams(model, shard.get_column_fit(model))
                return {"curvature": self._split_by_node(sums)[..., model.rank :]}
            case messages.EntryCurvatureRequest(model, row_mask, direction):
                shard = self._get_shard(model.units, scale)
                linearization = self._linearize(shard, model, row_mask)
                return self._apply_curvature(shard, linearization, direction * row_mask[:, None])
            case messages.EntryFinalRequest(model, row_mask):
                shard = self._get_shard(model.units, scale)
                self.own_columns = shard.finalize_columns(model, row_mask)
                unsolved_counts = shard.sum_by_node(1.0 - self.own_columns.solved_mask)
                return {
                    "loss": self.own_columns.relative_losses,
                    "unsolved": unsolved_counts / self.layout.column_counts,
                }
        raise TypeError(f"nodes with observed entries cannot serve a {type(request).__name__}")

    def _get_shard(self, units: EntryUnits, scale: float) -> EntryShard:
        shard = self._shard
        if shard is None or shard.scale != scale or not shard.units.has_same_scales(units):
            shard = self._shard = self._linearization = None  # frees their memory first
            shard = self._shard = EntryShard(
                self.entries, self._node_offsets, units, scale, self._n_threads, self.config
            )
        return shard

    def _split_by_node(self, row_sums: Array) -> Array:
        """Return sums over the nodes' rows as (L, n, ...), at the weight that the layout allows."""
        if self._sum_weight != 1:
            row_sums *= self._sum_weight
        return row_sums.reshape(self.layout.node_count, self.layout.n, -1)

    def _reply_spreads(self) -> Replies:
        column_lines = self.entries.columns
        lines = self.entries.group_rows_by_node(self._node_offsets), column_lines
        all_rows, all_columns = (entry_units.measure_log_spreads(own, self.config) for own in lines)
        replies = []
        for node, (start, end) in enumerate(pairwise(self._node_offsets)):
            rows = LogSpreads(*(part.reshape(-1, self.layout.n)[node] for part in all_rows))
            columns = LogSpreads(*(part[start:end] for part in all_columns))
            column_log_scales = entry_units.estimate_log_scales(columns, columns.mean)
            values = column_lines.values[column_lines.starts[start] : column_lines.starts[end]]
            replies.append(
                {
                    "log_spreads": [rows.mean, columns.mean],
                    "row_log_scales": entry_units.estimate_log_scales(rows, rows.mean),
                    "has_column_scales": entry_units.has_own_units(column_log_scales, self.config),
                    "tied_spread": entry_units.measure_tied_spread(values, self.config),
                }
            )
        return {kind: np.array([reply[kind] for reply in replies], float) for kind in replies[0]}

    def _reply_step(self, shard: EntryShard, model: EntryModel) -> Replies:
        rank, shard_sizes = model.rank, self.layout.shard_sizes
        fit = shard.get_column_fit(model)
        dof = shard_sizes * (1 - model.overfit) - shard.sum_by_node(rank - fit.prior_dof)
        dof = np.maximum(dof, shard_sizes / (rank + 1))
        inlier_dof = np.maximum(dof - fit.outlier_counts, dof / 2)
        inlier_losses = abs(fit.node_losses - fit.outlier_counts * model.outlier_threshold**2)
        sums = self._split_by_node(shard.sum_row_equations(model, fit))
        curvatures = sums[..., rank:]
        products = backend.multiply_triangles(curvatures, np.ascontiguousarray(model.basis))
        ranges = pairwise(self._node_offsets)
        return {
            "gradient": products - sums[..., :rank],
            "curvature": curvatures,
            "moments": np.stack([backend.average_moments(fit.moments[a:b]) for a, b in ranges]),
            "loss": shard.compute_relative_losses(fit),
            "noise": np.sqrt(fit.node_losses / dof),
            "inlier_noise": np.sqrt(inlier_losses / inlier_dof),
        }

    def _linearize(self, shard: EntryShard, model: EntryModel, row_mask: Array) -> _Linearization:
        rank, cached = model.rank, self._linearization
        fit = shard.get_column_fit(model)
        if cached is None or cached.fit is not fit or not np.array_equal(cached.row_mask, row_mask):
            U, sums = shard.sum_column_grams(model.basis, row_mask)
            sums[:, :rank] = 0
            ridge = self.config.singular_eigenvalue
            moments = backend.compute_posteriors(
                sums, np.eye(rank, rank + 1), ridge, self._n_threads
            )[0]
            cached = _Linearization(
                fit, row_mask, U, fit.moments[:, :rank], moments[:, rank:] / ridge
            )
            self._linearization = cached
        return cached

    def _apply_curvature(
        self, shard: EntryShard, linearization: _Linearization, direction: Array
    ) -> Replies:
        """Back-project the change in the entries, direction B, less what a change in B absorbs."""
        (_, _, U, B, inverse_grams), layout = linearization, self.layout
        targets = backend.project_products(
            shard.columns, np.hstack([U, direction]), np.hstack([0 * B, B]), self._n_threads
        )[0]
        absorbed = backend.multiply_triangles(inverse_grams[None], targets)[0]
        gradients, squares = backend.project_products(
            shard.rows, np.hstack([B, absorbed]), np.hstack([direction, -U]), self._n_threads
        )
        losses = squares.reshape(layout.node_count, -1).sum(axis=1)
        return {
            "gradient": self._split_by_node(gradients),
            "loss": np.sqrt(losses / layout.shard_sizes),
        }
