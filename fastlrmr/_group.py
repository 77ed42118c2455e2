"""The nodes' kernels as building blocks for a user's own algorithm."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import isfinite
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from ._backends.interface import Prior, SweepInput
from ._base.arrays import to_array
from ._base.principal import principal_basis
from ._base.threads import serial_blas
from ._base.types import Array, SplitName
from ._base.validation import check_count
from ._config import CONFIG
from ._data.blocks import Batch
from ._data.dataset import Dataset, load
from ._data.splits import split_named
from ._kernels.blocks.records import LOSS
from ._node.calibration import calibrate_rows
from ._node.shard import Shard, create_layout
from ._node.spectral import TRUNCATION_RATIO, compute_squares, truncate_measurements
from ._node.steps import create_plain_model
from ._pipeline import check_call
from ._protocol.transform import Units
from .operators import Operator


def _remove_preconditioner(data: Dataset) -> Dataset:
    """Hide an operator's `preconditioned_adjoint`, which the backend would use for gradients."""
    if isinstance(data.A, list):
        return data
    names = "shape", "dtype", "forward", "adjoint", "interleave"
    operator = SimpleNamespace(**{name: getattr(data.A, name, None) for name in names})
    return replace(data, A=cast(Operator, operator))


def _compute_measurement_scales(shard: Shard) -> Array:
    """Return the root mean square of each node's y, or 1 where y is zero."""
    counts = shard.blocks.measurements
    y = shard.data.y[shard.blocks.positions()].astype(np.result_type(shard.data.y, float))
    norms = np.array([scipy.linalg.norm(part) for part in np.split(y, counts.cumsum()[:-1])])
    return np.where(norms > np.finfo(float).tiny, norms / np.sqrt(counts), 1.0)


class NodeGroup:
    """The data of L nodes, with the per-node steps of AltGDmin on the kernels that `recover` uses.

    Below, A_k and y_k are one node's rows of column k. A basis U is (n, r), or (L, n, r) with one
    for each node, and need not be orthonormal. Results are in the units of A and Y, in double
    precision. The group holds A without a copy where it can, so do not change A while it is in use.

    Parameters
    ----------
    A, Y, nodes, split, n_threads
        As in `recover`, in every form that it takes. The measurements are linear.

    Attributes
    ----------
    n, q, node_count : int
        X is (n, q), and there are L = `node_count` nodes.
    split : {"rows", "columns"}
    dtype : numpy.dtype
        That of the results: float64 or complex128.
    column_counts, measurement_counts : ndarray of shape (L,)
        Each node's number of columns, and of measurements in all of them.
    passes : float
        The work on A so far: 1 for each call of `compute_gradients`, and 0.5 for any other call.

    Raises
    ------
    ValueError
        If the input is malformed or not finite. An entry of A is checked when it is read.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> p = lr.make_problem(n=30, q=40, rank=2, m=60)
    >>> group = lr.NodeGroup(p.A, p.Y, nodes=3)
    >>> U = lr.subspace_median(group.compute_spectral_bases(2))
    >>> group.fit_coefficients(U).shape, group.compute_gradients(U).shape
    ((3, 2, 40), (3, 30, 2))
    >>> np.allclose(group.fit_coefficients(p.U), p.B), np.allclose(group.compute_gradients(p.U), 0)
    (True, True)
    """

    def __init__(
        self,
        A: Any,
        Y: Any = None,
        *,
        nodes: int | Sequence[int] = 1,
        split: SplitName = "rows",
        n_threads: int | None = None,
    ) -> None:
        check_call(None, n_threads)
        data = _remove_preconditioner(load(A, Y))
        shard = Shard(data, split_named(split).share_out(data, nodes), CONFIG, n_threads)
        blocks = shard.blocks
        self._layout = create_layout(data, blocks, split)
        self.n = self._layout.n
        self.q = self._layout.q
        self.node_count = shard.node_count
        self.split = split
        self.dtype = np.result_type(data.y, float)
        self.column_counts = blocks.columns.copy()
        self.measurement_counts = blocks.measurements.copy()
        self.passes = 0.0
        self._shard = shard
        self._priors: dict[int, Prior] = {}  # by rank
        self._node_batches = [
            Batch(np.arange(start, stop), np.array([0, stop - start]))
            for start, stop in pairwise(blocks.bounds)
        ]
        # The kernels see A and y at unit scale, so that single precision does not overflow.
        a_gains = calibrate_rows(shard, Units()).gains
        y_scales = _compute_measurement_scales(shard)
        self._gains = np.column_stack([a_gains, 1 / y_scales])
        with np.errstate(over="ignore"):  # only if the result overflows too
            self._coefficient_units = (a_gains * y_scales).repeat(blocks.columns)[:, None]
            self._gradient_units = np.square(y_scales)[:, None, None]

    def __repr__(self) -> str:
        return f"NodeGroup(n={self.n}, q={self.q}, nodes={self.node_count}, split={self.split!r})"

    def compute_spectral_bases(self, rank: int) -> Array:
        """Return each node's published initialisation, (L, n, rank), with orthonormal columns.

        It is the top left singular vectors of the matrix with columns A_k^H y_k, where an entry of
        y counts as zero if its square exceeds 9 times the node's mean square.
        """
        max_rank = min(self.n, self.column_counts.min())
        check_count("rank, given n and each node's number of columns,", rank, 1, max_rank)
        no_basis = np.empty((self.n, 0), self.dtype)
        y = truncate_measurements(self._create_sweep(no_basis), TRUNCATION_RATIO).y
        bases = np.empty((self.node_count, self.n, rank), self.dtype)
        with serial_blas():
            for node, column_count in enumerate(self.column_counts):
                sweep = replace(self._create_node_sweep(no_basis, node), y=y)
                columns = self._shard.backend.project_back(sweep, np.empty((column_count, 0)))
                self._shard.check_finite(columns, sweep)
                bases[node] = principal_basis(columns.astype(self.dtype, copy=False), rank)
        self.passes += 0.5
        return bases

    def fit_coefficients(self, U: ArrayLike) -> Array:
        """Return each node's b_k = argmin ||y_k - A_k U b||: (L, r, q) by rows, (r, q) by columns.

        Where A_k U has dependent columns, b_k is one of the minimisers.
        """
        B = self._fit_blocks(U, "B") * self._coefficient_units
        self.passes += 0.5
        if self.split == "rows":
            return B.reshape(self.node_count, self.q, -1).swapaxes(1, 2)
        return B.T

    def compute_gradients(self, U: ArrayLike) -> Array:
        """Return each node's G_l, the sum of A_k^H (A_k U b_k - y_k) b_k^H: (L, n, r).

        The b_k are those of `fit_coefficients`, and are fitted in the same read of A.
        """
        gradients = self._fit_blocks(U, "gradient")
        gradients *= self._gradient_units
        self.passes += 1
        return gradients

    def compute_residuals(self, U: ArrayLike, B: ArrayLike | None = None) -> Array:
        """Return each node's relative residual, ||y - A U b|| / ||y|| over all its columns: (L,).

        B is (r, q). By default, each node uses its own b_k of `fit_coefficients`.
        """
        if B is None:
            mean_squares = self._fit_blocks(U, "sums")[:, LOSS] / self.measurement_counts
        else:
            mean_squares = self._compute_mean_squares(self._validate_basis(U), B)
        self.passes += 0.5
        return np.sqrt(mean_squares)

    def _compute_mean_squares(self, U: Array, B: ArrayLike) -> Array:
        B = self._convert_array("B", B)
        if B.shape != (U.shape[-1], self.q):
            raise ValueError(f"B must have shape (r, q) = {(U.shape[-1], self.q)}; got {B.shape}")
        block_columns = np.arange(len(self._coefficient_units)) % self.q
        coefficients = B.T[block_columns] / self._coefficient_units
        residuals = np.zeros_like(self._shard.data.y)
        for sweep in self._create_sweeps(U):
            part, root_sums = self._shard.backend.compute_residuals(
                sweep, coefficients[sweep.batch.picks]
            )
            self._shard.check_finite(root_sums, sweep)
            residuals += part
        sweep = replace(self._create_sweep(U), y=residuals, gains=np.ones_like(self._gains))
        return compute_squares(sweep)[1]

    def _convert_array(self, name: str, values: ArrayLike) -> Array:
        """Return a finite copy, since a backend may cache what the caller changes in place."""
        array = to_array(name, values)
        if array.dtype.kind == "c" and self.dtype.kind != "c":
            raise ValueError(f"{name} must be real, since A and Y are; got dtype {array.dtype}")
        array = array.astype(self.dtype, "C")
        if not (isfinite(np.vdot(array, array).real) or np.isfinite(array).all()):  # vdot is faster
            index = np.argwhere(~np.isfinite(array))[0].tolist()
            raise ValueError(f"{name}{index} is {array[tuple(index)]}; every entry must be finite")
        return array

    def _validate_basis(self, U: ArrayLike) -> Array:
        U = self._convert_array("U", U)
        if U.shape[:-1] not in ((self.n,), (self.node_count, self.n)) or not U.size:
            raise ValueError(
                f"U must have shape (n, r) = ({self.n}, r), or (L, n, r) = "
                f"({self.node_count}, {self.n}, r), with r >= 1; got {U.shape}"
            )
        return U

    def _create_prior(self, basis: Array) -> Prior:
        """Return plain least squares at the rank of this basis, if every node can fit it."""
        row_counts = self._layout.max_rows
        if row_counts.min() < basis.shape[1]:
            raise ValueError(
                f"node {row_counts.argmin()} holds at most {row_counts.min()} row(s) of a column, "
                f"which cannot determine the {basis.shape[1]} coefficients of U; lower the rank "
                f"or the number of nodes"
            )
        return Prior.from_model(create_plain_model(basis), CONFIG, self._shard.epsilon)

    def _create_sweep(self, basis: Array) -> SweepInput:
        blocks = self._shard.blocks
        return SweepInput(blocks, blocks.whole, self._shard.data.y, basis, self._gains)

    def _create_node_sweep(self, basis: Array, node: int) -> SweepInput:
        shard = self._shard
        gains = self._gains[node : node + 1]
        return SweepInput(shard.blocks, self._node_batches[node], shard.data.y, basis, gains)

    def _create_sweeps(self, U: Array) -> list[SweepInput]:
        """Return one sweep for a shared basis, or one for each node's own."""
        if U.ndim == 2:
            return [self._create_sweep(U)]
        return list(map(self._create_node_sweep, U, range(self.node_count)))

    def _fit_blocks(self, U: ArrayLike, field: str) -> Array:
        """Return one field of the `LocalFit` of all nodes, at unit scale."""
        U = self._validate_basis(U)
        rank = U.shape[-1]
        if rank not in self._priors:
            self._priors[rank] = self._create_prior(U.reshape(-1, rank))
        prior = self._priors[rank]
        backend = self._shard.backend
        sweeps = self._create_sweeps(U)
        parts = []
        for sweep in sweeps:
            fit = backend.fit_blocks(sweep, prior, with_gradient=field == "gradient")
            parts.append(getattr(fit, field))
        if U.ndim == 2:
            return self._shard.check_finite(parts[0], sweeps[0])
        return self._shard.check_finite(np.concatenate(parts), self._create_sweep(U))
