"""Run the block kernels on matrices that only an operator can apply."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from .._base.linalg import squared_norms
from .._base.types import Array
from .._data.blocks import Blocks
from .._data.dataset import Dataset
from .._kernels.blocks.records import A_GAIN
from .._kernels.sweep.scatter import pad_rows
from ..operators import Operator
from .dense import DenseBackend
from .interface import LocalFit, PhaseSearch, Prior, SweepInput, weigh_coefficients


def _check_shape(array: Array, method: str, shape: tuple[int, ...]) -> Array:
    if np.shape(array) != shape:
        raise ValueError(f"the operator's {method} returned shape {np.shape(array)}, not {shape}")
    return array


class OperatorBackend:
    """Forms every A_k U, and runs the dense kernels on those small matrices with U = I.

    With an `order`, (q, m), row i of column k stands for row `order[k, i]` of the operator's A_k.
    """

    def __init__(
        self, operator: Operator, data: Dataset, order: Array | None, n_threads: int | None
    ) -> None:
        q, m, _ = operator.shape
        self._operator = operator
        self._data = data
        self._n_threads = n_threads
        self._is_shuffled = order is not None
        self._order = np.broadcast_to(np.arange(m), (q, m)) if order is None else order
        self._descend = getattr(operator, "preconditioned_adjoint", operator.adjoint)
        self._last_product: tuple[Array, Array, Array] | None = None
        self.is_preconditioned = hasattr(operator, "preconditioned_adjoint")

    def _multiply(self, U: Array, columns: Array) -> Array:
        shape = (len(columns), self._operator.shape[1], U.shape[1])
        dtype = self._data.y.dtype
        if not U.size:
            return np.zeros(shape, dtype)
        AU = np.ascontiguousarray(self._operator.forward(U.astype(dtype), columns), dtype)
        _check_shape(AU, "forward", shape)
        if not self._is_shuffled:
            return AU
        rows = self._order[columns] + shape[1] * np.arange(len(columns))[:, None]
        return AU.reshape(-1, shape[2]).take(rows, axis=0)

    def _reduce(self, sweep: SweepInput) -> tuple[DenseBackend, SweepInput]:
        """Return the same equations on the matrices A_k U. Two exchanges share one product."""
        columns = np.unique(sweep.blocks.matrix[sweep.batch.picks])
        U = sweep.basis
        U = np.hstack([U, sweep.tangent[0]]) if sweep.tangent else U
        last = self._last_product
        if not (last and np.array_equal(last[0], U) and np.array_equal(last[1], columns)):
            self._last_product = last = None  # frees its memory first
            self._last_product = last = U, columns, self._multiply(U, columns)
        AU = last[2]
        rank = U.shape[1]
        stack = AU if rank else np.zeros((*AU.shape[:2], 1), AU.dtype)
        blocks = replace(sweep.blocks, matrix=np.searchsorted(columns[:-1], sweep.blocks.matrix))
        identity = np.eye(max(rank, 1), rank, dtype=AU.dtype)
        basis, direction = np.hsplit(identity, [sweep.basis.shape[1]])
        tangent = sweep.tangent and (direction, sweep.tangent[1])
        reduced = replace(sweep, blocks=blocks, basis=basis, tangent=tangent)
        return DenseBackend([stack], self._n_threads), reduced

    def _pad_rows(self, values: Array, blocks: Blocks, indices: Array) -> Array:
        fields = blocks.matrix, blocks.start, blocks.rows, blocks.y_start
        table = np.stack([field[indices] for field in fields], axis=-1, dtype=np.int64)
        return pad_rows(values, table, self._order)

    def _sum_gradients(self, sweep: SweepInput, residuals: Array, multipliers: Array) -> Array:
        indices, offsets = sweep.batch
        shape = (self._data.n, multipliers.shape[1])
        gradients = np.zeros((len(sweep.gains), *shape), np.result_type(sweep.y, float))
        for node, (first, last) in enumerate(pairwise(offsets)):
            positions = first + np.argsort(indices[first:last])
            total = self._descend(
                self._pad_rows(residuals, sweep.blocks, indices[positions]),
                (multipliers[positions].T * -sweep.gains[node, A_GAIN]).astype(sweep.y.dtype),
                sweep.blocks.matrix[indices[positions]],
            )
            gradients[node] = _check_shape(total, "adjoint", shape)
        return gradients

    def fit_blocks(
        self,
        sweep: SweepInput,
        prior: Prior,
        *,
        with_gradient: bool = True,
        multipliers: Array | None = None,
        search: PhaseSearch | None = None,
    ) -> LocalFit:
        backend, reduced = self._reduce(sweep)
        residuals = np.zeros_like(sweep.y) if with_gradient else None
        fit = backend.fit_blocks(
            reduced, prior, with_gradient=False, search=search, residuals=residuals
        )
        if residuals is None:
            return fit
        if multipliers is None:
            multipliers = weigh_coefficients(
                fit.B, fit.statistics, prior.likelihood.rank // sweep.parts
            )
        return fit._replace(gradient=self._sum_gradients(sweep, residuals, multipliers))

    def factorize_blocks(self, sweep: SweepInput, prior: Prior, height: int) -> tuple[Array, Array]:
        backend, reduced = self._reduce(sweep)
        return backend.factorize_blocks(reduced, prior, height)

    def compute_residuals(
        self, sweep: SweepInput, B: Array, limits: Array | None = None
    ) -> tuple[Array, Array]:
        backend, reduced = self._reduce(sweep)
        return backend.compute_residuals(reduced, B, limits)

    def compute_gradients(
        self, sweep: SweepInput, B: Array, multipliers: Array, limits: Array | None = None
    ) -> tuple[Array, Array]:
        residuals, root_sums = self.compute_residuals(sweep, B, limits)
        return self._sum_gradients(sweep, residuals, multipliers), root_sums

    def project_back(self, sweep: SweepInput, B: Array, is_plain: bool = False) -> Array:
        adjoint: Callable[..., Array] = self._operator.adjoint if is_plain else self._descend
        residuals = self.compute_residuals(sweep, B)[0]
        indices, offsets = sweep.batch
        n = self._data.n
        one = np.ones((1, 1), residuals.dtype)
        projections = np.empty((len(indices), n), residuals.dtype)
        for row, index in zip(projections, indices[:, None], strict=True):
            padded = self._pad_rows(residuals, sweep.blocks, index)
            total = adjoint(padded, one, sweep.blocks.matrix[index])
            row[:] = _check_shape(total, "adjoint", (n, 1))[:, 0]
        projections *= sweep.gains[:, A_GAIN].repeat(np.diff(offsets))[:, None]
        return projections

    def apply_weighted_grams(self, sweep: SweepInput) -> Array:
        unit_gains = np.ones_like(sweep.gains) * [1, 0]
        ones = np.ones((len(sweep.batch.picks), 1), sweep.y.dtype)
        products = []
        for vector in sweep.basis.T:
            single = replace(sweep, basis=vector[:, None], gains=unit_gains, row_weights=None)
            weighted = self.compute_residuals(single, ones)[0] * sweep.y
            products.append(self._sum_gradients(sweep, weighted, ones))
        return np.concatenate(products, axis=2)

    def compute_row_energies(self, V: Array) -> Array:
        q, m, _ = self._operator.shape
        row_mask = np.arange(m) < self._data.rows[:, None]
        products = (self._multiply(v[:, None], np.arange(q))[row_mask] for v in V.T)
        return sum(map(squared_norms, products), np.zeros(len(self._data.y)))

    def find_nonfinite_entry(self, matrix: int) -> str | None:
        product = self._multiply(np.ones((self._data.n, 1)), np.array([matrix]))[0, :, 0]
        shard, k = self._data.describe_matrix(matrix)
        for i in np.flatnonzero(~np.isfinite(product))[:1]:
            return f"row {self._order[matrix, i]} of A[{k}]{shard} gives {product[i]}"
        return None
