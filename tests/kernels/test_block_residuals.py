"""The products with A at given coefficients, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from block_problems import (
    BlockProblem,
    assert_close,
    parametrize_dtype,
    parametrize_form,
    sum_gradients,
)

from fastlrmr._base.linalg import adjoint
from fastlrmr._data.blocks import Batch

pytestmark = [parametrize_dtype, parametrize_form]
parametrize_weights = pytest.mark.parametrize("has_row_weights", [False, True])
parametrize_limits = pytest.mark.parametrize(
    "limits", [None, np.array([0.5, 9.0, np.inf, 2.0, 1e-3])], ids=["no limits", "limits"]
)


def create_batch(problem, has_row_weights=False):
    """Return five unordered blocks of two nodes, with gains."""
    return problem.create_sweep(
        nodes=[4, 19],
        batch=Batch(np.array([5, 1, 3, 13, 8]), np.array([0, 3, 5])),
        gains=np.array([[0.5, 3.0], [2.0, 0.7]]),
        row_weights=problem.rng.uniform(0.2, 1, problem.Y.size) if has_row_weights else None,
    )


def compute_residuals(blocks, U, B, limits=None):
    """Return each block's residual, times (limit / square)^2 where its square exceeds the limit."""
    residuals = [y - A @ U @ b for (A, y), b in zip(blocks, B, strict=True)]
    if limits is None:
        return residuals
    pairs = zip(residuals, limits, strict=True)
    return [e * np.minimum(limit / abs(e) ** 2, 1) ** 2 for e, limit in pairs]


@parametrize_weights
@parametrize_limits
def test_residuals(dtype, form, has_row_weights, limits):
    problem = BlockProblem(dtype, form)
    backend, sweep = create_batch(problem, has_row_weights)
    B = problem.draw_gaussian(5, 3)
    residuals = compute_residuals(problem.extract_blocks(sweep), problem.U, B, limits)
    expected = np.zeros_like(sweep.y)
    for start, residual in zip(sweep.blocks.y_start[sweep.batch.picks], residuals, strict=True):
        expected[start : start + len(residual)] = residual
    expected *= sweep.row_weights if has_row_weights else 1
    assert_close(backend.compute_residuals(sweep, B, limits)[0], expected)


@parametrize_weights
@parametrize_limits
def test_gradients(dtype, form, has_row_weights, limits):
    problem = BlockProblem(dtype, form)
    backend, sweep = create_batch(problem, has_row_weights)
    B, multipliers = problem.draw_gaussian(2, 5, 3)
    blocks = problem.extract_blocks(sweep)
    residuals = compute_residuals(blocks, problem.U, B, limits)
    expected = sum_gradients(sweep, blocks, residuals, multipliers)
    assert_close(backend.compute_gradients(sweep, B, multipliers, limits)[0], expected)


@parametrize_weights
@parametrize_limits
def test_root_sums(dtype, form, has_row_weights, limits):
    problem = BlockProblem(dtype, form)
    backend, sweep = create_batch(problem, has_row_weights)
    B = problem.draw_gaussian(5, 3)
    root_sums = backend.compute_gradients(sweep, B, B, limits)[1]
    for index, e in enumerate(compute_residuals(problem.extract_blocks(sweep), problem.U, B)):
        roots = 1 if limits is None else np.minimum(limits[index] / abs(e) ** 2, 1)
        assert_close(root_sums[index], np.sqrt(abs((e * roots).view(float))).sum())


@parametrize_weights
def test_gradients_of_a_tangent(dtype, form, has_row_weights):
    problem = BlockProblem(dtype, form)
    backend, sweep = create_batch(problem, has_row_weights)
    sweep = replace(sweep, tangent=problem.draw_tangent(5))
    B, multipliers = problem.draw_gaussian(2, 5, 3)
    blocks = problem.extract_blocks(sweep)
    expected = sum_gradients(sweep, blocks, compute_residuals(blocks, problem.U, B), multipliers)
    assert_close(backend.compute_gradients(sweep, B, multipliers)[0], expected)


@parametrize_weights
@pytest.mark.parametrize("rank", [0, 1, 3])
def test_back_projections(dtype, form, has_row_weights, rank):
    problem = BlockProblem(dtype, form)
    backend, sweep = create_batch(problem, has_row_weights)
    sweep = replace(sweep, basis=problem.U[:, :rank])
    B = problem.draw_gaussian(5, rank)
    blocks = problem.extract_blocks(sweep)
    residuals = compute_residuals(blocks, sweep.basis, B)
    expected = [adjoint(A) @ e for (A, _), e in zip(blocks, residuals, strict=True)]
    assert_close(backend.project_back(sweep, B), expected)


@pytest.mark.parametrize("rank", [1, 3, 6])
def test_weighted_grams(dtype, form, rank):
    problem = BlockProblem(dtype, form, rank=rank)
    problem.Y = problem.Y.real
    backend, sweep = create_batch(problem)
    blocks = problem.extract_blocks(replace(sweep, gains=np.ones((2, 2))))
    products = [adjoint(A) @ np.diag(y) @ A @ problem.U for A, y in blocks]
    expected = np.add.reduceat(products, [0, 3]) * sweep.gains[:, 0, None, None]
    assert_close(backend.apply_weighted_grams(sweep), expected)


def test_row_energies(dtype, form):
    problem = BlockProblem(dtype, form)
    expected = np.linalg.norm(problem.A @ problem.U, axis=2).ravel() ** 2
    assert_close(problem.create_sweep()[0].compute_row_energies(problem.U), expected)
