"""The moments of a fit and the preconditioner of its gradient, against NumPy."""

import numpy as np
import pytest
from block_problems import (
    BlockProblem,
    assert_close,
    compute_posterior,
    create_prior,
    parametrize_dtype,
    parametrize_form,
)

from fastlrmr._backends.moments import compute_moments
from fastlrmr._base.linalg import adjoint
from fastlrmr._kernels.blocks.records import DOF
from fastlrmr._kernels.round.moments import compute_spreads, sum_excess_leverages

EPSILON = np.finfo(float).eps
pytestmark = parametrize_dtype


def fit_two_nodes(problem, model, is_blended=False):
    """Return the moments, and each node's posteriors. One column has a weight below 1."""
    problem.Y[:, 2] += 5 * problem.draw_gaussian(len(problem.Y))
    backend, sweep = problem.create_sweep([9, 14], basis=model.extended_basis)
    sums = backend.fit_blocks(sweep, create_prior(model)).sums
    posteriors = [compute_posterior(A, y, model) for A, y in problem.extract_blocks(sweep)]
    moments = compute_moments(sums, sweep.blocks.measurements, model, EPSILON, 1.0, is_blended)
    return moments, (posteriors[:7], posteriors[7:])


def compute_mean(posteriors, get_value):
    values = list(map(get_value, posteriors))
    weights = [p.weight for p in posteriors]
    return np.average(values, axis=0, weights=weights)


@parametrize_form
@pytest.mark.parametrize("probe_count", [0, 2])
def test_the_moments_are_weighted_means_over_the_blocks(dtype, form, probe_count):
    problem = BlockProblem(dtype, form)
    model = problem.create_model(probe_count)
    moments, nodes = fit_two_nodes(problem, model)
    for node, (posteriors, Y) in enumerate(zip(nodes, np.split(problem.Y, [9]), strict=True)):
        weights = np.array([p.weight for p in posteriors])
        dof = compute_mean(posteriors, lambda p: p.dof)
        noise = np.sqrt(compute_mean(posteriors, lambda p: p.loss) / dof)
        mean_square = np.average((abs(Y) ** 2).mean(axis=0), weights=weights)
        scales = np.r_[np.ones(3), np.full(probe_count, model.noise / noise)]
        gram = compute_mean(posteriors, lambda p: np.outer(p.z, p.z.conj()))
        hat = np.eye(model.width) - compute_mean(posteriors, lambda p: p.z_covariance)
        assert_close(moments.gram[node], gram * np.outer(scales, scales))
        assert_close(moments.score[node, :-1], hat)
        assert_close(moments.score[node, -1], compute_mean(posteriors, lambda p: p.z) * scales)
        assert_close(moments.dof[node], dof)
        assert_close(moments.noise[node], noise)
        assert_close(moments.loss[node], noise / mean_square**0.5)


@parametrize_form
@pytest.mark.parametrize("probe_count", [0, 2])
def test_the_penalty_is_that_of_the_marginal_likelihood(dtype, form, probe_count):
    problem = BlockProblem(dtype, form)
    model = problem.create_model(probe_count)
    moments, nodes = fit_two_nodes(problem, model)
    designs = np.split(problem.A @ problem.U @ model.prior_factor / model.noise, [9], axis=1)
    for penalty, posteriors, V in zip(moments.penalty, nodes, designs, strict=True):
        m = V.shape[1]
        log_determinants = np.linalg.slogdet(np.eye(m) + V @ adjoint(V)).logabsdet
        assert_close(
            penalty, np.mean(log_determinants / m - np.log([p.weight for p in posteriors]))
        )


@pytest.mark.parametrize("is_blended", [False, True])
@pytest.mark.parametrize("fixed_column_count", [0, 1])
def test_the_preconditioner_inverts_the_expected_curvature(dtype, is_blended, fixed_column_count):
    problem = BlockProblem(dtype)
    free = slice(fixed_column_count, 3)
    model = problem.create_model(probe_count=1, fixed_column_count=fixed_column_count)
    moments, nodes = fit_two_nodes(problem, model, is_blended)
    for preconditioner, posteriors in zip(moments.preconditioner, nodes, strict=True):
        dof = compute_mean(posteriors, lambda p: p.dof)
        terms = [
            p.weight * (p.dof * np.outer(p.b, p.b.conj()) + dof * p.covariance) for p in posteriors
        ]
        curvature = sum(terms)[free, free]
        energies = model.energies[free]
        if is_blended:
            curvature = (curvature + curvature.trace() * np.diag(energies / energies.sum())) / 2
        expected = np.zeros((4, 4), dtype)
        expected[free, free] = np.linalg.inv(
            curvature + EPSILON**0.5 * np.diag(curvature.diagonal())
        )
        expected[3, 3] = -model.probe_ridge / sum(p.weight * p.loss for p in posteriors)
        np.testing.assert_allclose(preconditioner, expected, rtol=1e-10, atol=1e-15)


def test_the_spread_of_gaussian_residuals_is_their_root_mean_square(dtype):
    parts = 3 * BlockProblem(dtype).draw_gaussian(2, 50_000).view(float)
    roots = np.sqrt(abs(parts)).ravel()
    spreads = compute_spreads(roots, np.full(2, 50_000), len(parts.T) // 50_000)
    np.testing.assert_allclose(spreads, 3, rtol=0.01)


def test_the_excess_leverage_of_each_run_of_columns(dtype):
    problem = BlockProblem(dtype)
    model = problem.create_model(probe_count=1)
    backend, sweep = problem.create_sweep(basis=model.extended_basis)
    B, statistics, *_ = backend.fit_blocks(sweep, create_prior(model))
    leverages = (abs(B[:, 1:3]) ** 2 / (7 * model.energies[1:])).sum(axis=1)
    expected = np.maximum(np.minimum(leverages, 1) - statistics[:, DOF] / 400, 0)
    actual = sum_excess_leverages(B, statistics, np.array([0, 2, 7]), model.energies, 1, 200, 7)
    assert_close(actual, [expected[:2].sum(), expected[2:].sum()])
    assert 0 < np.count_nonzero(expected) < 7
    leverages = (abs(B[:, 1:3]) ** 2 / (abs(B[:, 1:3]) ** 2).sum(axis=0)).sum(axis=1)
    expected = np.maximum(np.minimum(leverages, 1) - statistics[:, DOF] / 400, 0)
    actual = sum_excess_leverages(B, statistics, np.array([0, 7]), model.energies, 1, 200, 7)
    assert_close(actual, [expected.sum()])


def test_the_preconditioned_gradient_estimates_the_error_of_the_basis(dtype):
    problem = BlockProblem(dtype, q=400, m=40, noise=0.0)
    error = 1e-3 * problem.draw_gaussian(*problem.U.shape)
    error -= problem.U @ (problem.U.conj().T @ error)
    model = problem.create_model(basis=problem.U + error, noise=0.01)
    backend, sweep = problem.create_sweep(basis=model.basis)
    fit = backend.fit_blocks(sweep, create_prior(model))
    moments = compute_moments(fit.sums, sweep.blocks.measurements, model, EPSILON, 1.0, False)
    step = fit.gradient @ moments.preconditioner
    assert np.linalg.norm(step[0] - error) < 0.1 * np.linalg.norm(error)
