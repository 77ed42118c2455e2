"""Partition the rows or the columns of a dataset among the nodes."""

from collections.abc import Sequence
from numbers import Integral
from typing import Protocol

import numpy as np

from .._base.arrays import to_array
from .._base.types import Array, SplitName
from .._base.validation import check_choice
from .blocks import Blocks
from .dataset import Dataset

NodeSizes = int | Sequence[int]  # a number of near-equal consecutive shares, or the size of each


class Split(Protocol):
    """A way to spread the data over nodes."""

    name: SplitName
    shared_columns: bool  # whether all nodes measure every column, so that the server forms B

    def share_out(self, data: Dataset, nodes: NodeSizes) -> Blocks:
        """Make each shard a node or, with one shard, cut it into consecutive shares."""


class RowSplit:
    """Each node holds some rows of every A_k."""

    name: SplitName = "rows"
    shared_columns = True

    def share_out(self, data: Dataset, nodes: NodeSizes) -> Blocks:
        if len(set(data.shards)) > 1:
            raise ValueError(
                f"under split='rows' every shard measures the same q columns, but they have "
                f"{data.shards}; if each holds its own columns, pass split='columns'"
            )
        if len(data.shards) > 1:
            return _build_matrix_blocks(data, _get_shard_edges(data, nodes))
        edges = compute_shard_edges(nodes, data.rows, self.name)
        q = len(data.rows)
        start = edges[:-1]
        rows = edges[1:] - edges[:-1]
        matrix = np.arange(rows.size) % q
        y_start = data.rows.cumsum() - data.rows + start
        bounds = np.arange(len(edges)) * q
        return Blocks(matrix, start.ravel(), rows.ravel(), y_start.ravel(), bounds)


class ColumnSplit:
    """Each node holds the whole of some columns, and keeps their B."""

    name: SplitName = "columns"
    shared_columns = False

    def share_out(self, data: Dataset, nodes: NodeSizes) -> Blocks:
        if len(data.shards) > 1:
            return _build_matrix_blocks(data, _get_shard_edges(data, nodes))
        return _build_matrix_blocks(
            data, compute_shard_edges(nodes, np.array([len(data.rows)]), self.name)[:, 0]
        )


SPLITS: dict[str, Split] = {"rows": RowSplit(), "columns": ColumnSplit()}


def split_named(name: str) -> Split:
    check_choice("split", name, SPLITS)
    return SPLITS[name]


def _build_matrix_blocks(data: Dataset, bounds: Array) -> Blocks:
    rows = data.rows.astype(np.int64)
    return Blocks(np.arange(len(rows)), 0 * rows, rows, rows.cumsum() - rows, bounds.copy())


def _get_shard_edges(data: Dataset, nodes: NodeSizes) -> Array:
    if not isinstance(nodes, Integral) or nodes not in (1, len(data.shards)):
        raise ValueError(f"each of the {len(data.shards)} shards is a node; leave `nodes` out")
    return np.cumsum([0, *data.shards])


def compute_shard_edges(nodes: NodeSizes, totals: Array, things: str) -> Array:
    """Return, for each total, where the L shares of it begin and end: (L + 1, len(totals))."""
    largest = int(totals.max())
    if isinstance(nodes, Integral):
        if not 1 <= int(nodes) <= largest:
            raise ValueError(
                f"nodes must be from 1 to the {largest} {things} there are; got {nodes}"
            )
        size, extra = np.divmod(totals, int(nodes))
        index = np.arange(int(nodes) + 1)[:, None]
        return index * size + np.minimum(index, extra)
    sizes = to_array("nodes", nodes)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 1).any():
        raise ValueError(f"nodes must be a count or a list of positive share sizes; got {nodes!r}")
    if sizes.sum() != largest:
        raise ValueError(
            f"the shares in nodes add up to {sizes.sum()}, but there are {largest} {things}"
        )
    return np.cumsum([0, *sizes.tolist()])[:, None] * totals // largest
