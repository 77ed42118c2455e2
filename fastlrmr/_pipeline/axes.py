"""Convert between the user's rows and columns, and those that have entries, which are solved."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from .._base.linalg import compute_qr
from .._base.types import Array
from .._data.observations import Axes
from .._data.splits import NodeSizes, compute_shard_edges
from .._result import Result, Round
from .._solver.options import Options


def _expand_basis(U: Array, axes: Axes) -> tuple[Array, Array]:
    """Return an orthonormal Q and R, where Q R is U with its mean in each empty row."""
    empty_root = (axes.shape[0] - len(U)) ** 0.5
    Q, R = compute_qr(np.vstack([U, U.mean(axis=0) * empty_root]))
    basis = np.tile(Q[-1] / empty_root, (axes.shape[0], 1))
    basis[axes.row_labels] = Q[:-1]
    return basis, R


def restrict_options(options: Options, axes: Axes) -> Options:
    """Return options for the rows that have entries. The callback still sees all rows."""
    n, basis, callback = axes.shape[0], options.initial_basis, options.callback
    if len(axes.row_labels) == n:
        return options
    if basis is not None:
        if basis.shape[:1] != (n,):
            raise ValueError(f"init must have n = {n} rows; got shape {basis.shape}")
        options = replace(options, init=basis[axes.row_labels])
    if callback is None:
        return options

    def observe(record: Round) -> bool | None:
        assert record.U is not None
        return callback(replace(record, U=_expand_basis(record.U, axes)[0]))

    return replace(options, callback=observe)


def restrict_node_sizes(nodes: NodeSizes, axes: Axes) -> NodeSizes:
    """Return the shards' sizes in columns that have entries. A count of nodes stays as it is."""
    if isinstance(nodes, Integral) or axes.table_keys:
        return nodes
    offsets = compute_shard_edges(nodes, np.array(axes.shape[1:]), "columns")[:, 0]
    sizes = np.diff(axes.column_labels.searchsorted(offsets))
    if not sizes.all():
        raise ValueError(f"node {sizes.argmin()} has no observed entries; use fewer nodes")
    return sizes.tolist()


def _expand_indices(indices: list[int], labels: Array, size: int) -> list[int]:
    """Return the user's indices of some solved lines, and those of the empty lines."""
    mask = np.ones(size, bool)
    mask[np.delete(labels, indices)] = False
    return np.flatnonzero(mask).tolist()


def _expand_rows(result: Result, axes: Axes) -> Result:
    n, rows, prior = axes.shape[0], axes.row_labels, result.prior
    U, R = _expand_basis(result.U, axes)
    if prior:
        units = prior.units
        if units and units.row_scales.size:
            row_scales = np.ones(n)
            row_scales[rows] = units.row_scales
            units = replace(units, row_scales=row_scales)
        prior = replace(prior, mean=R @ prior.mean, factor=R @ prior.factor, units=units)
    undetermined_rows = _expand_indices(result.undetermined_rows, rows, n)
    return replace(result, U=U, B=R @ result.B, prior=prior, undetermined_rows=undetermined_rows)


def _expand_columns(result: Result, axes: Axes) -> Result:
    q, columns = axes.shape[1], axes.column_labels
    B = np.full((result.rank, q), np.nan)
    if result.prior and not np.isnan(result.B).any():
        B[:] = result.prior.mean[:, None]
    B[:, columns] = result.B
    undetermined_columns = _expand_indices(result.undetermined_columns, columns, q)
    return replace(result, B=B, undetermined_columns=undetermined_columns)


def restore_lines(result: Result, axes: Axes) -> Result:
    """Return a result with a long table's labels, or with a matrix's empty rows and columns."""
    if axes.table_keys:
        return replace(
            result,
            row_labels=axes.row_labels,
            column_labels=axes.column_labels,
            table_keys=axes.table_keys,
        )
    if len(axes.row_labels) < axes.shape[0]:
        result = _expand_rows(result, axes)
    if len(axes.column_labels) < axes.shape[1]:
        result = _expand_columns(result, axes)
    return result
