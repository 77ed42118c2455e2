"""The data of the nodes in this process, with a check that what is read of A is finite."""

from dataclasses import replace
from math import isfinite
from statistics import NormalDist

import numpy as np

from .._backends.dense import DenseBackend
from .._backends.interface import Backend, SweepInput
from .._backends.matrix_free import OperatorBackend
from .._base.linalg import compute_positive_median, gaussian
from .._base.types import Array, SplitName
from .._config import SolverConfig
from .._data.blocks import Blocks
from .._data.dataset import Dataset
from .._data.interleaving import interleave, needs_interleaving
from .._protocol.layout import Layout

_MEDIAN_SIZE = NormalDist().inv_cdf(0.75)  # of a standard Gaussian


def _open_backend(data: Dataset, blocks: Blocks, n_threads: int | None) -> tuple[Backend, Dataset]:
    """Return the backend, and the dataset with its rows in the order that the backend uses."""
    if isinstance(data.A, list):
        return DenseBackend(data.A, n_threads, data.describe_matrix), data
    operator, order = data.A, None
    if blocks.start.any() and needs_interleaving(operator, data):
        data, order = interleave(data)
    return OperatorBackend(operator, data, order, n_threads), data


def create_layout(data: Dataset, blocks: Blocks, split: SplitName) -> Layout:
    """Return what the server may know of these blocks."""
    firsts = blocks.bounds[:-1]
    return Layout(
        n=data.n,
        q=int(blocks.columns[0]) if split == "rows" else len(blocks.rows),
        split=split,
        column_counts=blocks.columns,
        shard_sizes=np.maximum(np.add.reduceat(blocks.valid_rows, firsts), 1),
        max_rows=np.maximum.reduceat(blocks.rows, firsts),
        min_rows=int(blocks.rows.min()),
        is_complex=data.y.dtype.kind == "c",
        epsilon=data.epsilon,
        magnitudes=data.magnitudes,
    )


class Shard:
    """Every local node's blocks, and the backend that applies them."""

    def __init__(
        self, data: Dataset, blocks: Blocks, config: SolverConfig, n_threads: int | None
    ) -> None:
        self.backend, self.data = _open_backend(data, blocks, n_threads)
        self.config = config
        self.node_count = len(blocks.columns)
        self.epsilon = float(np.finfo(self.data.y.dtype).eps)  # of the arithmetic
        self.blocks = blocks
        self._sample = blocks.sample(config.sample_row_count, self.data.y)
        sizes = abs(self.data.y.take(self._sample.y_start, mode="clip") * self._sample.rows)
        medians = compute_positive_median(sizes.astype(float).reshape(self.node_count, -1))
        if not self.data.y.all():
            self.blocks = replace(blocks, zero_rows=self._count_zero_rows())
            sizes = abs(self.data.y[blocks.positions()]).astype(float)
            by_node = np.split(sizes, blocks.measurements.cumsum()[:-1])
            medians = np.array([compute_positive_median(np.r_[0, own]) for own in by_node])
        self.median_y = medians / _MEDIAN_SIZE  # (L,) as a standard deviation; 0 where y is

    @np.errstate(all="ignore")  # the first sweep reports an A that is not finite
    def _count_zero_rows(self) -> Array:
        """Return each block's number of rows in which both A and y are zero."""
        vector = gaussian(np.random.default_rng(0), (self.data.n, 1), float)
        is_zero = (self.backend.compute_row_energies(vector) == 0) & (self.data.y == 0)
        totals = np.r_[0, is_zero.cumsum()]
        return totals[self.blocks.y_start + self.blocks.rows] - totals[self.blocks.y_start]

    def sample_rows(self) -> Array:
        """Return (L, count + 1, n) conjugate rows of A: evenly spaced, then the largest y's."""
        sample = replace(self._sample, y_start=0 * self._sample.y_start)
        rows = self.combine_rows(sample, np.ones(1, self.data.y.dtype))
        return rows.reshape(self.node_count, -1, self.data.n)

    @np.errstate(invalid="ignore")
    def combine_rows(self, blocks: Blocks, factors: Array) -> Array:
        """Return each block's A^H factors, for factors that are laid out like y."""
        no_basis, gains = np.empty((self.data.n, 0), factors.dtype), np.ones((self.node_count, 2))
        sweep = SweepInput(blocks, blocks.whole, factors, no_basis, gains)
        rows = self.backend.project_back(sweep, np.empty((len(blocks.rows), 0)), is_plain=True)
        return self.check_finite(rows, sweep)

    def check_finite(self, results: Array, sweep: SweepInput) -> Array:
        """Raise if A is not finite. Such an entry spreads to the results of its block or node."""
        if isfinite(np.vdot(results, results).real):
            return results
        indices, is_bad = sweep.batch.picks, ~np.isfinite(results.reshape(len(results), -1)).all(1)
        if len(results) != len(indices):
            is_bad = is_bad.repeat(np.diff(sweep.batch.bounds))
        for matrix in np.unique(sweep.blocks.matrix[indices[is_bad]]):
            if location := self.backend.find_nonfinite_entry(int(matrix)):
                raise ValueError(f"{location}; every entry must be finite")
        return results
