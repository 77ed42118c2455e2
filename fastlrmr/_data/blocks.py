"""The blocks of the nodes in this process. A block is one node's rows of one A_k."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._base.types import Array
from .._kernels.round.batches import sample_rows, select_batch


class Batch(NamedTuple):
    """Some blocks of every node. Node l's are picks[bounds[l] : bounds[l + 1]]."""

    picks: Array
    bounds: Array


@dataclass(frozen=True)
class Blocks:
    """Every node's blocks, end to end. Node l's run from bounds[l] to bounds[l + 1]."""

    matrix: Array
    start: Array  # the block's first row in its matrix
    rows: Array
    y_start: Array  # where the block's measurements begin in the dataset's y
    bounds: Array  # (L + 1,)
    zero_rows: Array | int = 0  # the rows of each block in which A and y are zero, as padding is

    @cached_property
    def valid_rows(self) -> Array:
        return self.rows - self.zero_rows

    @cached_property
    def columns(self) -> Array:
        """(L,) each node's number of blocks."""
        return self.bounds[1:] - self.bounds[:-1]

    @cached_property
    def measurements(self) -> Array:
        """(L,) each node's number of rows."""
        return np.add.reduceat(self.rows, self.bounds[:-1])

    @cached_property
    def whole(self) -> Batch:
        return Batch(np.arange(len(self.rows)), self.bounds)

    def batch(self, first: int, count: int, slots: int) -> Batch:
        """Return `count` in `slots` of each node's blocks, evenly spread; all of them for 0."""
        return Batch(*select_batch(self.bounds, first, count, slots)) if count else self.whole

    def select_node(self, node: int) -> "Blocks":
        first, last = self.bounds[node : node + 2]
        matrix, start, rows, y_start, valid_rows = (
            field[first:last]
            for field in (self.matrix, self.start, self.rows, self.y_start, self.valid_rows)
        )
        return Blocks(matrix, start, rows, y_start, np.array([0, last - first]), rows - valid_rows)

    def positions(self) -> Array:
        """Return where each row of each block is in the dataset's y."""
        before = self.rows.cumsum() - self.rows
        return (self.y_start - before).repeat(self.rows) + np.arange(self.rows.sum())

    def fold(self, index: int, folds: int) -> "Blocks":
        """Return the `index`-th of `folds` near-equal runs of every block's rows."""
        skip = self.rows * index // folds
        stop = self.rows * (index + 1) // folds
        return Blocks(self.matrix, self.start + skip, stop - skip, self.y_start + skip, self.bounds)

    def split_blocks(self, count: int) -> "Blocks":
        """Cut the blocks so that each node has at least `count`, or one for each row."""
        longest = np.maximum(self.measurements // count, 1).repeat(self.columns)
        cuts = -(-self.rows // longest)
        block = np.arange(len(cuts)).repeat(cuts)
        ends = np.r_[0, cuts.cumsum()]
        skip = (np.arange(len(block)) - ends[block]) * longest[block]
        rows = np.minimum(longest[block], self.rows[block] - skip)
        return self._slice_blocks(block, skip, rows, ends[self.bounds])

    def sample(self, count: int, y: Array) -> "Blocks":
        """Return single rows: `count` a node, in evenly spaced pairs, and that of its largest y.

        The rows of a pair are from one block, unless that has only one.
        """
        indices, rows = sample_rows(y, self.y_start, self.rows, self.bounds, count)
        bounds = np.arange(len(self.bounds)) * (count + 1)
        return self._slice_blocks(indices, rows, np.minimum(self.rows[indices], 1), bounds)

    def _slice_blocks(self, block: Array, skip: Array, rows: Array, bounds: Array) -> "Blocks":
        start = self.start[block] + skip
        y_start = self.y_start[block] + skip
        return Blocks(self.matrix[block], start, rows, y_start, bounds)
