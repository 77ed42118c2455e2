"""The server's work on the prior and on the nodes' moments, against NumPy and closed forms."""

import numpy as np
import pytest
from block_problems import parametrize_dtype

from fastlrmr._base.linalg import adjoint, gaussian, orthonormal
from fastlrmr._kernels.round.prior import (
    align_with_axes,
    build_prior_equations,
    compute_energies,
    update_prior,
)
from fastlrmr._kernels.round.reports import Reports, pool_scalars
from fastlrmr._kernels.round.subspace import orthonormalize_beside, project_stack

RANK = 3
JACOBI_TOLERANCE = 1e-6  # it stops at off-diagonal entries of sqrt(eps) times the diagonal
pytestmark = parametrize_dtype


def assert_close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def compute_covariance(factor):
    return factor @ adjoint(factor)


def draw_prior(rng, dtype):
    """Return a mean and an upper triangular factor."""
    factor = np.eye(RANK) + np.triu(gaussian(rng, (RANK, RANK), dtype), 1) / 3
    return gaussian(rng, (RANK,), dtype), factor * rng.uniform(1, 2, RANK)


def compute_node_moments(Z, hats):
    """Return the grams and the scores of (L, columns, width) standardised coefficients."""
    scores = np.concatenate([hats, Z.mean(axis=1, keepdims=True)], axis=1)
    return Z.swapaxes(1, 2) @ Z.conj() / Z.shape[1], scores


def run_update(mean, factor, W, Y, has_mean=True):
    """Return the next prior for y_k = W_k b_k + unit noise. Two nodes hold 1/4 and 3/4 of Y."""
    V = W @ factor
    covariances = np.linalg.inv(adjoint(V) @ V + np.eye(RANK))
    Z = (covariances @ adjoint(V) @ (Y - W @ mean)[..., None]).reshape(4, -1, RANK)
    hats = np.eye(RANK) - covariances.reshape(4, -1, RANK, RANK).mean(axis=1)
    grams, scores = (np.array([m[0], m[1:].mean(axis=0)]) for m in compute_node_moments(Z, hats))
    reports = Reports(grams, scores, np.array([1.0, 3.0]), 4.0)
    mean, covariance = update_prior(mean, factor, reports.gram, reports.score, 1e-9, has_mean)
    return mean, np.linalg.cholesky(covariance)


@pytest.mark.parametrize("has_mean", [True, False])
def test_the_updates_reach_the_closed_form_for_equal_designs(dtype, has_mean):
    rng = np.random.default_rng(0)
    W = np.tile(np.eye(RANK), (200, 1, 1))
    Y = 3 * gaussian(rng, (200, RANK), dtype) + [1, 2, 3]
    mean, factor = draw_prior(rng, dtype)
    expected_mean = Y.mean(axis=0) if has_mean else mean
    for _ in range(60):
        mean, factor = run_update(mean, factor, W, Y, has_mean)
    assert_close(mean, expected_mean)
    assert_close(
        compute_covariance(factor),
        compute_covariance((Y - mean).T) / 200 - np.eye(RANK),
        JACOBI_TOLERANCE,
    )


def test_the_updates_reach_a_stationary_point_of_the_marginal_likelihood(dtype):
    rng = np.random.default_rng(1)
    W = gaussian(rng, (300, 2, RANK), dtype)
    B = 2 * gaussian(rng, (300, RANK, 1), dtype) + 1
    Y = (W @ B)[..., 0] + gaussian(rng, (300, 2), dtype)
    mean, factor = draw_prior(rng, dtype)
    for _ in range(200):
        mean, factor = run_update(mean, factor, W, Y)
    precisions = np.linalg.inv(compute_covariance(W @ factor) + np.eye(2))
    scores = adjoint(W) @ precisions @ (Y - W @ mean)[..., None]
    assert_close(scores.mean(axis=0), 0)
    assert_close((compute_covariance(scores) - adjoint(W) @ precisions @ W).mean(axis=0), 0)


@pytest.mark.parametrize("fixed_column_count", [0, 1, 2])
def test_alignment_keeps_the_distribution_of_x_and_sorts_its_axes(dtype, fixed_column_count):
    rng = np.random.default_rng(5)
    free = slice(fixed_column_count, None)
    basis = orthonormal(gaussian(rng, (9, RANK), dtype))
    mean, factor = draw_prior(rng, dtype)
    basis[:, free] += gaussian(rng, (9, RANK), dtype)[:, free] / 5
    rotation, new_mean, new_factor = align_with_axes(
        adjoint(basis) @ basis, mean, compute_covariance(factor), fixed_column_count, 0.25
    )
    U = basis @ rotation
    covariance = compute_covariance(new_factor) - 0.25 * np.eye(RANK)
    second_moment = (covariance + np.outer(new_mean, new_mean.conj()))[free, free]
    assert not np.tril(new_factor, -1).any()
    assert_close(adjoint(U) @ U, np.eye(RANK))
    assert_close(U[:, :fixed_column_count], basis[:, :fixed_column_count])
    assert_close(U @ new_mean, basis @ mean)
    assert_close(U @ covariance @ adjoint(U), compute_covariance(basis @ factor))
    assert_close(second_moment, np.diag(np.linalg.eigvalsh(second_moment)[::-1]), JACOBI_TOLERANCE)


def test_the_equations_standardize_b_and_weigh_the_probes(dtype):
    mean, factor = draw_prior(np.random.default_rng(2), dtype)
    expected = 7 * np.eye(5, 6, dtype=dtype)
    expected[:RANK, [0, 1, 2, 5]] = np.linalg.solve(factor, np.column_stack([np.eye(RANK), mean]))
    assert_close(build_prior_equations(mean, factor, 5, 7.0), expected)


def test_vectors_are_orthonormalized_as_by_qr_unless_they_are_dependent(dtype):
    vectors = gaussian(np.random.default_rng(3), (9, 5), dtype)
    expected = orthonormal(vectors)
    assert_close(orthonormalize_beside(expected[:, :2], vectors[:, 2:]), expected[:, 2:])
    identity = np.eye(9, dtype=dtype)
    assert orthonormalize_beside(identity[:, :2], identity[:, :1]) is None


@pytest.mark.parametrize("scales", [None, np.array([2.0, 3.0])])
def test_a_stack_is_projected_off_the_basis(dtype, scales):
    rng = np.random.default_rng(3)
    basis = orthonormal(gaussian(rng, (9, 3), dtype))
    stack = gaussian(rng, (4, 9, 5), dtype)[..., 1:3]
    expected = (stack - basis @ adjoint(basis) @ stack) * (1 if scales is None else scales)
    assert_close(project_stack(basis, stack, scales), expected)


def test_scalars_are_winsorized_before_their_weighted_mean(dtype):
    values = np.array([1.0, 2, 3, 5, 1e9])
    weights = np.array([1.0, 1, 2, 1, 1])
    assert pool_scalars(values, weights, 3.0) == pytest.approx((1 + 2 + 6 + 5 + 9) / 6)


def test_impossible_moments_get_no_weight_and_large_ones_are_capped(dtype):
    Z = np.tile(gaussian(np.random.default_rng(4), (50, RANK), dtype), (7, 1, 1))
    hats = np.tile(np.eye(RANK) / 2, (7, 1, 1))
    shares = np.arange(1.0, 8.0)
    Z[0, :, 1] *= 10
    hats[1, 0, 0] = 1.1
    grams, scores = compute_node_moments(Z, hats)
    scores[2, RANK] += 5  # a mean that exceeds the second moment
    expected = shares * [4 / 100, 0, 0, 1, 1, 1, 1]
    assert_close(Reports(grams, scores, shares, 4.0).weights, expected / expected.sum())


@pytest.mark.parametrize("fixed_column_count", [0, 1])
def test_the_probe_quotients_are_those_of_the_regression_residuals(dtype, fixed_column_count):
    rng = np.random.default_rng(6)
    hat_diagonal = np.array([0.9, 0.9, 0.9, 0.02, 0.03])
    Z = gaussian(rng, (80, 5), dtype)
    mean, factor = draw_prior(rng, dtype)
    B = (Z[:, :RANK] @ factor.T + mean)[:, fixed_column_count:]
    T = Z[:, RANK:] / np.sqrt(hat_diagonal[RANK:])
    expected = compute_covariance((T - B @ np.linalg.lstsq(B, T)[0]).T) / len(Z)
    moments = compute_node_moments(Z[None], np.diag(hat_diagonal)[None])
    quotients, vectors, products = Reports(*moments, np.ones(1), 4.0).compute_probe_quotients(
        mean, factor, fixed_column_count, 3.0
    )
    assert_close(quotients, np.linalg.eigvalsh(expected)[::-1], 1e-6)
    assert_close(vectors * quotients @ adjoint(vectors), expected, 1e-6)
    assert_close(products[fixed_column_count:], B.T @ T.conj() / len(Z))


def test_the_energies_are_the_second_moments_of_the_prior(dtype):
    mean, factor = draw_prior(np.random.default_rng(0), dtype)
    expected = compute_covariance(factor).diagonal().real + abs(mean) ** 2
    energies, deviations, total_energy = compute_energies(mean, factor)
    assert_close(energies, expected)
    assert_close(deviations**2, expected)
    assert_close(total_energy, expected.sum())
