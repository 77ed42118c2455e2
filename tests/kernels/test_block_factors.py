"""The factors of the blocks, and the shared coefficients that are fitted to them, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from block_problems import (
    BlockProblem,
    assert_close,
    compute_posterior,
    create_flat_prior,
    create_prior,
    parametrize_dtype,
    parametrize_form,
)

from fastlrmr._backends.factors import compute_min_eigenvalues, fit_factors
from fastlrmr._base.linalg import adjoint
from fastlrmr._kernels.blocks.records import (
    DOF,
    LOSS,
    NODE_ENERGY,
    NODE_LOSS,
    NODE_RAW_LOSS,
    NODE_ROWS,
    ROOT_SUM,
)

pytestmark = parametrize_dtype


def embed_block(W, y):
    """Return the real [W, y], whose unknowns are the real and imaginary parts of conj(b)."""
    if W.dtype.kind != "c":
        return np.column_stack([W, y])
    columns = np.column_stack([*(c * w for w in W.T for c in (1, -1j)), y])
    return np.vstack([columns.real, columns.imag])


def compute_grams(blocks, U):
    return np.array([M.T @ M for M in (embed_block(A @ U, y) for A, y in blocks)])


def factorize_nodes(problem, nodes, basis):
    """Return the (L, q, ...) factors and row counts, as the server gets them."""
    backend, sweep = problem.create_sweep(nodes, basis=basis)
    height, shape = sweep.parts * basis.shape[1] + 1, (len(sweep.gains), len(problem.A))
    factors, row_counts = backend.factorize_blocks(sweep, create_flat_prior(basis), height)
    return factors.reshape(*shape, height, height), row_counts.reshape(shape)


def fit_model(model, factors, row_counts, node_weights=None, n_threads=None):
    weights = np.ones(len(factors)) if node_weights is None else node_weights
    parts = 2 if model.basis.dtype.kind == "c" else 1
    prior = create_prior(model)
    return fit_factors(factors, row_counts, weights, prior, model.noise**2, parts, n_threads)


@parametrize_form
@pytest.mark.parametrize("has_row_weights", [False, True])
@pytest.mark.parametrize("has_tangent", [False, True])
def test_a_factor_has_the_gram_matrix_of_its_block(dtype, form, has_row_weights, has_tangent):
    """The blocks have fewer rows than the factor, as many, and more."""
    problem = BlockProblem(dtype, form)
    backend, sweep = problem.create_sweep(
        nodes=[1, 3, 4, 5, 10],
        gains=problem.rng.uniform(0.5, 2, (5, 2)),
        row_weights=problem.rng.uniform(0.2, 1, problem.Y.size) if has_row_weights else None,
        tangent=problem.draw_tangent(5 * len(problem.A)) if has_tangent else None,
    )
    prior, height = create_flat_prior(problem.U), 3 * sweep.parts + 1
    factors, row_counts = backend.factorize_blocks(sweep, prior, height)
    expected = compute_grams(problem.extract_blocks(sweep), problem.U)
    assert_close(factors @ factors.swapaxes(1, 2), expected)
    assert row_counts.tolist() == sweep.blocks.rows.tolist()


def test_a_factor_of_a_rank_deficient_block_with_zero_rows(dtype):
    problem = BlockProblem(dtype)
    problem.A[:, 2:], problem.Y[2:], problem.A[0] = 0, 0, 0
    backend, sweep = problem.create_sweep()
    sweep = replace(sweep, blocks=replace(sweep.blocks, zero_rows=21))
    prior = create_prior(problem.create_model(outlier_threshold=1.2))
    factors, row_counts = backend.factorize_blocks(sweep, prior, 3 * sweep.parts + 1)
    expected = compute_grams(problem.extract_blocks(sweep), problem.U)
    assert_close((factors @ factors.swapaxes(1, 2))[1:], expected[1:])
    assert not factors[0, :-1].any()
    assert (row_counts[1:] == 2).all()


@parametrize_form
def test_a_factor_leaves_out_the_outliers(dtype, form):
    problem = BlockProblem(dtype, form, m=60)
    problem.Y[:3] += 1e5
    backend, sweep = problem.create_sweep()
    prior = create_prior(problem.create_model(outlier_threshold=1.2, widens_prior=True))
    factors, row_counts = backend.factorize_blocks(sweep, prior, 3 * sweep.parts + 1)
    expected = compute_grams([(A[3:], y[3:]) for A, y in problem.extract_blocks(sweep)], problem.U)
    np.testing.assert_allclose(factors @ factors.swapaxes(1, 2), expected, atol=1e-7)
    np.testing.assert_allclose(row_counts, 57)


def test_probes_do_not_hide_an_outlier_from_a_factor(dtype):
    """With them, the eight rows have two degrees of freedom."""
    problem = BlockProblem(dtype, q=40, m=8, rank=2, noise=0.01)
    problem.Y[0] += 3
    model = problem.create_model(4, noise=0.01, outlier_threshold=0.04, probe_ridge=1e3)
    backend, sweep = problem.create_sweep(basis=model.extended_basis)
    row_counts = backend.factorize_blocks(sweep, create_prior(model), 6 * sweep.parts + 1)[1]
    assert np.median(row_counts) == pytest.approx(len(problem.Y) - 1, abs=0.01)


def test_outliers_in_most_of_the_uncompressed_blocks_lose_only_their_rows(dtype):
    problem = BlockProblem(dtype, q=30, m=30, noise=0.01)
    problem.Y[:18:3] += 2
    model = problem.create_model(noise=0.01, outlier_threshold=0.04)
    parts = 2 if dtype is np.complex128 else 1
    replies = factorize_nodes(problem, 10, problem.U)
    fit = fit_factors(*replies, np.ones(10), create_prior(model), 1e-4, parts, 1, has_rows=True)
    is_clean = ~np.isin(np.arange(30), np.arange(0, 18, 3))
    columns = zip(problem.A[:, is_clean], problem.Y[is_clean].T, strict=True)
    expected = np.array([compute_posterior(A, y, model).b for A, y in columns])
    assert np.linalg.norm(fit.B - expected) < np.linalg.norm(expected - problem.B)


@pytest.mark.parametrize("probe_count", [0, 2])
@pytest.mark.parametrize("node_weights", [[1.0, 1.0, 1.0, 1.0], [1.0, 0.25, 0.0, 0.5]], ids=str)
def test_honest_factors_give_the_posterior_of_the_pooled_rows(dtype, probe_count, node_weights):
    problem, sizes = BlockProblem(dtype, q=69), [2, 3, 7, 11]
    model, node_weights = problem.create_model(probe_count), np.array(node_weights)
    fit = fit_model(model, *factorize_nodes(problem, sizes, model.extended_basis), node_weights)
    roots, columns = np.sqrt(node_weights).repeat(sizes), zip(problem.A, problem.Y.T, strict=True)
    expected = [compute_posterior(roots[:, None] * A, roots * y, model) for A, y in columns]
    row_weight = node_weights @ sizes
    assert (fit.block_weights == node_weights[:, None]).all()
    assert_close(fit.B, [p.b for p in expected])
    assert_close(fit.statistics[:, LOSS], [p.loss for p in expected])
    assert_close(fit.statistics[:, DOF], [p.dof - len(roots) + row_weight for p in expected])


def test_the_scores_and_the_sums_of_each_node(dtype):
    problem, sizes, offsets = BlockProblem(dtype, q=69), [2, 8, 13], [0, 2, 10]
    fit = fit_model(problem.create_model(), *factorize_nodes(problem, sizes, problem.U))
    W = problem.A @ problem.U
    residuals = problem.Y - np.einsum("kmr,kr->mk", W, fit.B)
    scores = np.add.reduceat(np.einsum("kmr,mk->mkr", W.conj(), residuals), offsets)
    losses = np.add.reduceat(abs(residuals) ** 2, offsets).sum(axis=1)
    assert_close(fit.scores.view(dtype).conj(), scores)
    assert_close(fit.node_sums[[NODE_LOSS, NODE_RAW_LOSS]], [losses, losses])
    assert_close(fit.node_sums[NODE_ENERGY], np.add.reduceat(abs(problem.Y) ** 2, offsets).sum(1))
    assert_close(fit.node_sums[NODE_ROWS], np.multiply(sizes, len(W)))


def test_the_sums_are_those_of_a_local_fit_of_the_pooled_rows(dtype):
    problem = BlockProblem(dtype, q=69)
    model = problem.create_model(probe_count=1)
    fit = fit_model(model, *factorize_nodes(problem, 3, model.extended_basis))
    backend, sweep = problem.create_sweep(basis=model.extended_basis)
    expected = backend.fit_blocks(sweep, create_prior(model)).sums
    # ROOT_SUM depends on the single rows, which a factor does not keep.
    assert_close(np.delete(fit.sums, ROOT_SUM), np.delete(expected, ROOT_SUM))


def test_least_squares_on_nodes_with_fewer_rows_than_the_rank(dtype):
    problem = BlockProblem(dtype, m=12)
    (factors, row_counts), prior = (
        factorize_nodes(problem, 6, problem.U),
        create_flat_prior(problem.U),
    )
    fit = fit_factors(
        factors, row_counts, np.ones(6), prior, np.inf, 1 + (dtype is np.complex128), 1
    )
    assert_close(fit.B, (np.linalg.pinv(problem.A @ problem.U) @ problem.Y.T[..., None])[..., 0])


@pytest.mark.parametrize("corruption", ["large y", "other b", "other b with a large design"])
def test_corrupt_blocks_move_the_fit_less_than_the_noise_does(dtype, corruption):
    problem = BlockProblem(dtype, q=40, m=100, noise=0.01)
    if corruption == "large y":
        problem.Y[:20] = 1e6 * problem.draw_gaussian(20, 40)
    else:
        problem.A[:, :20] *= 1e3 if corruption.endswith("design") else 1
        problem.Y[:20] = np.einsum("kmr,kr->mk", problem.A[:, :20] @ problem.U, problem.B + 1)
    model = problem.create_model(noise=0.01, widens_prior=True)
    fit = fit_model(model, *factorize_nodes(problem, 10, problem.U))
    columns = zip(problem.A[:, 20:], problem.Y[20:].T, strict=True)
    expected = np.array([compute_posterior(A, y, model).b for A, y in columns])
    assert np.linalg.norm(fit.B - expected) < np.linalg.norm(expected - problem.B)
    assert fit.block_weights[:2].max() < 1e-3
    assert np.median(fit.block_weights[2:]) == 1


def test_a_block_with_no_design_has_no_weight(dtype):
    problem = BlockProblem(dtype, m=30)
    problem.A[:, :10] = 0
    model = problem.create_model()
    fit = fit_model(model, *factorize_nodes(problem, 3, problem.U))
    columns = zip(problem.A[:, 10:], problem.Y[10:].T, strict=True)
    assert_close(fit.B, [compute_posterior(A, y, model).b for A, y in columns])
    assert not fit.block_weights[0].any()


def test_the_thread_count_changes_no_bit(dtype):
    problem = BlockProblem(dtype, q=512, m=40)
    model, replies = problem.create_model(), factorize_nodes(problem, 10, problem.U)
    fits = [fit_model(model, *replies, n_threads=n_threads) for n_threads in (1, 2)]
    for first, second in zip(*fits, strict=True):
        np.testing.assert_array_equal(first, second)


def test_the_least_eigenvalue_of_each_column(dtype):
    problem = BlockProblem(dtype, m=12)
    factors, weights = factorize_nodes(problem, 3, problem.U)[0], problem.rng.random((3, 7))
    W = problem.A @ problem.U * np.sqrt(weights.T).repeat(4, axis=1)[..., None]
    eigenvalues = compute_min_eigenvalues(factors, weights, factors.shape[2] - 1)
    assert_close(eigenvalues, np.linalg.eigvalsh(adjoint(W) @ W)[:, 0])


def test_a_block_that_attracts_the_fit_within_the_limits_is_trimmed(dtype):
    """At the least-squares b, the first block's loss is under 4 times the median."""
    problem, designs = BlockProblem(dtype, q=1, m=5, rank=1, noise=0), [4.2, 3.6, 3.7, 1.3, 1.5]
    problem.A[0] = np.outer(designs, problem.U[:, 0].conj())
    problem.Y[:, 0] = np.multiply(designs, [0.2, 1.3, 1.3, 1.3, 1.3])
    fit = fit_model(problem.create_model(noise=1e-9), *factorize_nodes(problem, 5, problem.U))
    np.testing.assert_allclose(fit.B, 1.3, rtol=1e-7)
