"""The input of a completion, from a matrix or a long table, without its empty rows and columns."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._base.arrays import to_array
from .._base.labels import check_label_order, get_axis_labels
from .._base.types import Array
from .dataset import NotFiniteError
from .entries import Entries, create_entries, find_repeated_entry, load_entries
from .line_labels import UNSEEN, factorize_labels, find_labels, to_labels
from .stacks import inexact

TableKeys = tuple[Any, ...]  # the names of a long table's row, column and value; empty for a matrix


@dataclass(frozen=True)
class Axes:
    """The rows and the columns that have entries. A matrix's labels are their indices."""

    row_labels: Array  # sorted
    column_labels: Array  # sorted
    shape: tuple[int, int]  # with a matrix's empty lines
    table_keys: TableKeys = ()


class Observations(NamedTuple):
    """The entries, numbered along `axes`."""

    entries: Entries
    axes: Axes

    def reindex_rows(self, row_labels: Array) -> Entries:
        """Return the entries in the rows that have these sorted labels, and drop any others."""
        entries = self.entries
        keys = self.axes.table_keys
        indices = find_labels(
            f"column {keys[0]!r}" if keys else "M", self.axes.row_labels, row_labels
        )
        if (indices == UNSEEN).any():
            entries = entries.select_rows(indices != UNSEEN)
        return entries.renumber_rows(indices, len(row_labels))


def _load_matrix(M: Any) -> Observations:
    entries = load_entries(M)
    shape = entries.n, len(entries.counts)
    row_mask = np.zeros(entries.n, bool)
    row_mask[entries.columns.indices] = True
    rows = np.flatnonzero(row_mask)
    if len(rows) < entries.n:
        entries = entries.renumber_rows(row_mask.cumsum() - 1, len(rows))
    columns = np.flatnonzero(entries.counts)
    starts = entries.columns.starts[np.r_[columns, -1]]
    entries = replace(entries, columns=entries.columns._replace(starts=starts))
    return Observations(entries, Axes(rows, columns, shape))


def _get_table_column(table: Any, key: Any) -> Any:
    try:
        values = table[key]
    except (LookupError, TypeError, ValueError):
        keys = getattr(getattr(table, "dtype", None), "names", None)
        if keys is None and not hasattr(table, "keys"):
            raise ValueError(
                f"a long table must be a DataFrame, a dict or a structured array with a column "
                f"{key!r}; got a {type(table).__name__}"
            ) from None
        keys = list(keys or table.keys())
        raise ValueError(f"the table has no column {key!r}; its columns are {keys}") from None
    if len(shape := np.shape(values)) != 1:
        raise ValueError(f"column {key!r} must hold one value for each record; got shape {shape}")
    return values


def _load_table(table: Any, keys: TableKeys) -> Observations:
    names = [f"column {key!r}" for key in keys]
    parts = [_get_table_column(table, key) for key in keys]
    if len(set(lengths := list(map(len, parts)))) > 1:
        raise ValueError(f"columns {list(keys)} must have one length; got {lengths}")
    if isinstance(table, dict):  # of Series, each of which has an index of its own
        check_label_order(zip(names, (get_axis_labels(part, 0) for part in parts), strict=True))
    values = to_array(names[2], parts[2], masked_as_nan=True)
    if values.dtype.kind == "c":
        raise ValueError(f"{names[2]} must be real; got dtype {values.dtype}")
    if (infinite := np.flatnonzero(np.isinf(values))).size:
        raise NotFiniteError(f"{names[2]} is {values[infinite[0]]} at index {infinite[0]}")
    if not (mask := ~np.isnan(values)).any():
        raise ValueError(f"{names[2]} has no observed entries")
    row_labels, rows = factorize_labels(names[0], to_labels(names[0], parts[0])[mask])
    column_labels, columns = factorize_labels(names[1], to_labels(names[1], parts[1])[mask])
    shape = len(row_labels), len(column_labels)
    values = values[mask].astype(inexact({values.dtype}) if values.dtype.kind == "f" else float)
    matrix = sparse.csc_array((values, (rows, columns)), shape)
    if matrix.nnz < len(values):
        row, column = find_repeated_entry(rows, columns, shape[1])
        raise ValueError(
            f"the table has more than one record with {keys[0]}={row_labels[row]} and "
            f"{keys[1]}={column_labels[column]}; keep one of them, or their mean"
        )
    return Observations(create_entries(matrix), Axes(row_labels, column_labels, shape, keys))


def get_table_keys(row: Any, column: Any, value: Any) -> TableKeys:
    """Return the keys of a long table if all are given, or no keys if none is."""
    keys = tuple(key for key in (row, column, value) if key is not None)
    if keys and (len(keys) < 3 or row == column or value in (row, column)):
        raise ValueError(
            f"row, column and value must name three different columns of a long table; got "
            f"row={row!r}, column={column!r} and value={value!r}"
        )
    return keys


def load_observations(M: Any, table_keys: TableKeys = ()) -> Observations:
    return _load_table(M, table_keys) if table_keys else _load_matrix(M)


def load_new_entries(M: Any, n: int, row_labels: Array | None, table_keys: TableKeys) -> Entries:
    """Return the entries of new columns, in the n rows of a fit."""
    if row_labels is not None:
        return _load_table(M, table_keys).reindex_rows(row_labels)
    entries = load_entries(M)
    if entries.n != n:
        raise ValueError(f"the new columns must have n = {n} rows, as in the fit; got {entries.n}")
    return entries
