"""Small problems for the block kernels, and naive NumPy versions of what those compute."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

from fastlrmr._backends.dense import DenseBackend
from fastlrmr._backends.interface import Prior, SweepInput
from fastlrmr._backends.matrix_free import OperatorBackend
from fastlrmr._base.linalg import adjoint, gaussian
from fastlrmr._config import CONFIG
from fastlrmr._data.dataset import load
from fastlrmr._data.splits import RowSplit
from fastlrmr._protocol.messages import ColumnModel
from fastlrmr.operators import Gaussian, PerColumn

parametrize_dtype = pytest.mark.parametrize("dtype", [np.float64, np.complex128])
parametrize_form = pytest.mark.parametrize("form", ["dense", "generated", "operator"])


def assert_close(actual, expected, dtype=np.float64):
    tolerance = 3000 * np.finfo(dtype).eps * abs(np.asarray(expected)).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def draw_arrays(seed, q, m, n, rank, dtype=np.float64):
    """Return a Gaussian A, Y and U."""
    rng = np.random.default_rng(seed)
    return (gaussian(rng, shape, dtype) for shape in ((q, m, n), (m, q), (n, rank)))


def create_sweep(A, Y, U, nodes=1, n_threads=None):
    """Return the backend of A, and the equations of all blocks under a row split."""
    data = load(A, Y)
    blocks = RowSplit().share_out(data, nodes)
    sweep = SweepInput(blocks, blocks.whole, data.y, U, np.ones((len(blocks.columns), 2)))
    if isinstance(data.A, list):
        return DenseBackend(data.A, n_threads), sweep
    return OperatorBackend(data.A, data, None, n_threads), sweep


class BlockProblem:
    """Y = A U B + noise, with an orthonormal U. A test may change Y before `create_sweep`."""

    def __init__(self, dtype, form="dense", q=7, m=23, n=13, rank=3, noise=0.1):
        self.rng = np.random.default_rng(rank)
        self.dtype = dtype
        self._form = form
        self._generated = Gaussian((q, m, n), dtype=dtype)
        self.A = np.array(self._generated)
        self.U = np.linalg.qr(self.draw_gaussian(n, rank)).Q
        self.B = self.draw_gaussian(q, rank)
        self.Y = np.einsum("kmr,kr->mk", self.A @ self.U, self.B) + noise * self.draw_gaussian(m, q)

    def draw_gaussian(self, *shape):
        return gaussian(self.rng, shape, self.dtype)

    def draw_tangent(self, block_count):
        return self.draw_gaussian(*self.U.shape), self.draw_gaussian(block_count, self.U.shape[1])

    def create_sweep(self, nodes=1, n_threads=None, **changes):
        forms = {"dense": self.A, "generated": self._generated, "operator": PerColumn(list(self.A))}
        backend, sweep = create_sweep(forms[self._form], self.Y, self.U, nodes, n_threads)
        return backend, replace(sweep, **changes)

    def create_model(self, probe_count=0, **changes):
        """Return a model with a correlated prior, no outliers and no widening."""
        n, rank = self.U.shape
        factor = np.triu(self.draw_gaussian(rank, rank), 1) / 2 + np.diag(np.linspace(1, 2, rank))
        probes = self.draw_gaussian(n, probe_count) / n**0.5
        model = ColumnModel(
            self.U, probes, self.draw_gaussian(rank), factor.astype(self.dtype), noise=0.3,
            probe_ridge=5.0, widens_prior=False,
        )  # fmt: skip
        return replace(model, **changes)

    def extract_blocks(self, sweep):
        """Return the A and y of each block of the batch, after the gains and the row weights."""
        blocks = sweep.blocks
        indices, offsets = sweep.batch
        equations = []
        weights = np.ones(len(sweep.y)) if sweep.row_weights is None else sweep.row_weights
        for (a_gain, y_gain), (first, last) in zip(sweep.gains, pairwise(offsets), strict=True):
            for position, index in enumerate(indices[first:last], first):
                rows = np.arange(blocks.rows[index])
                A = a_gain * self.A[blocks.matrix[index], blocks.start[index] + rows]
                y, w = (values[blocks.y_start[index] + rows] for values in (sweep.y, weights))
                y = (
                    A @ sweep.tangent[0] @ sweep.tangent[1][position]
                    if sweep.tangent
                    else y_gain * y
                )
                equations.append((w[:, None] * A, w * y))
        return equations


def create_prior(model, information_ratio=1.0):
    return Prior.from_model(model, CONFIG, np.finfo(model.basis.dtype).eps, information_ratio)


def create_flat_prior(U):
    """Return the prior of plain least squares."""
    return create_prior(ColumnModel(U, U[:, :0], np.empty(0), np.empty((0, 0))))


class Posterior(NamedTuple):
    b: np.ndarray
    covariance: np.ndarray
    z: np.ndarray  # b, standardised by the prior
    z_covariance: np.ndarray
    residual: np.ndarray
    loss: float
    dof: float
    weight: float


def compute_posterior(A, y, model):
    """Return one block's Gaussian posterior by the normal equations."""
    W = A @ model.extended_basis
    rank = model.rank
    variance = model.noise**2
    T = np.eye(model.width, dtype=W.dtype) * model.probe_ridge**0.5 / model.noise
    T[:rank, :rank] = np.linalg.inv(model.prior_factor)
    mean = np.r_[model.prior_mean, np.zeros(model.width - rank)]
    covariance = np.linalg.inv(adjoint(W) @ W / variance + adjoint(T) @ T)
    b = mean + covariance @ adjoint(W) @ (y - W @ mean) / variance
    residual = y - W @ b
    loss = np.linalg.norm(residual) ** 2
    dof = len(y) - np.trace(W @ covariance @ adjoint(W)).real / variance
    max_loss = variance * (CONFIG.block_variance_ratio * dof + CONFIG.outlier_sigmas**2)
    z = T @ (b - mean)
    z_covariance = T @ covariance @ adjoint(T)
    return Posterior(
        b, covariance, z, z_covariance, residual, loss, dof, max_loss / max(loss, max_loss)
    )


def sum_gradients(sweep, blocks, residuals, multipliers):
    """Return each node's sum of -A^H residual multiplier^H."""
    terms = [
        -np.outer(adjoint(A) @ residual, multiplier.conj())
        for (A, _), residual, multiplier in zip(blocks, residuals, multipliers, strict=True)
    ]
    return np.add.reduceat(terms, sweep.batch.bounds[:-1])
