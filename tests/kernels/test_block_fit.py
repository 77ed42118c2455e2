"""Each block's own fit, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from block_problems import (
    BlockProblem,
    assert_close,
    compute_posterior,
    create_flat_prior,
    create_prior,
    create_sweep,
    draw_arrays,
    parametrize_dtype,
    parametrize_form,
    sum_gradients,
)

from fastlrmr._backends.interface import Prior
from fastlrmr._config import CONFIG
from fastlrmr._data.blocks import Batch
from fastlrmr._kernels.blocks.records import (
    DOF,
    ENERGY,
    LOSS,
    ROOT_SUM,
    ROW_WEIGHT,
    STEP_WEIGHT,
    TAIL_COST,
    WEIGHT,
)
from fastlrmr._kernels.sweep.parallel import PARALLEL_BYTES


def check_least_squares(problem, backend, sweep, multipliers=None):
    fit = backend.fit_blocks(sweep, create_flat_prior(sweep.basis), multipliers=multipliers)
    blocks = problem.extract_blocks(sweep)
    U = sweep.basis
    dtype = sweep.y.dtype
    B = np.array([np.linalg.lstsq(A @ U, y)[0] for A, y in blocks])
    residuals = [y - A @ U @ b for (A, y), b in zip(blocks, B, strict=True)]
    multipliers = B if multipliers is None else multipliers
    assert_close(fit.B, B, dtype)
    assert_close(fit.gradient, sum_gradients(sweep, blocks, residuals, multipliers), dtype)
    assert_close(fit.statistics[:, LOSS], [np.linalg.norm(e) ** 2 for e in residuals], dtype)
    assert_close(fit.statistics[:, ENERGY], [np.linalg.norm(y) ** 2 for _, y in blocks], dtype)
    root_sums = [np.sqrt(abs(e.view(e.real.dtype))).sum() for e in residuals]
    np.testing.assert_allclose(fit.statistics[:, ROOT_SUM], root_sums, np.finfo(dtype).eps ** 0.4)
    assert fit.statistics[:, DOF].tolist() == [len(y) - U.shape[1] for _, y in blocks]


def check_posterior(problem, model, **options):
    backend, sweep = problem.create_sweep(basis=model.extended_basis, **options)
    fit = backend.fit_blocks(sweep, create_prior(model))
    blocks = problem.extract_blocks(sweep)
    expected = [compute_posterior(A, y, model) for A, y in blocks]
    residuals = [p.residual for p in expected]
    multipliers = [p.weight * p.b for p in expected]
    assert_close(fit.B, [p.b for p in expected])
    assert_close(
        fit.statistics[:, [LOSS, DOF, WEIGHT]], [(p.loss, p.dof, p.weight) for p in expected]
    )
    assert_close(fit.gradient, sum_gradients(sweep, blocks, residuals, multipliers))
    return fit


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128, np.complex64])
@pytest.mark.parametrize("rank", [1, 2, 3, 4, 5, 6, 7, 11, 32])
def test_least_squares_on_unequal_shards_of_odd_sizes(rank, dtype):
    rng = np.random.default_rng(rank)
    sizes = 2 * rank + rng.integers(2, 20, size=3)
    n = 2 * rank + int(rng.integers(1, 70))
    problem = BlockProblem(dtype, m=int(sizes.sum()), n=n, rank=rank, noise=1.0)
    check_least_squares(problem, *problem.create_sweep(sizes.tolist()))


@parametrize_dtype
@parametrize_form
@pytest.mark.parametrize("has_multipliers", [False, True])
@pytest.mark.parametrize("has_tangent", [False, True])
def test_a_batch_with_gains_and_row_weights(dtype, form, has_multipliers, has_tangent):
    problem = BlockProblem(dtype, form)
    backend, sweep = problem.create_sweep(
        nodes=[10, 13],
        batch=Batch(np.array([5, 1, 3, 13, 8]), np.array([0, 3, 5])),
        gains=np.array([[0.5, 3.0], [2.0, 0.7]]),
        row_weights=problem.rng.uniform(0.2, 1, problem.Y.size),
        tangent=problem.draw_tangent(5) if has_tangent else None,
    )
    multipliers = problem.draw_gaussian(5, 3) if has_multipliers else None
    check_least_squares(problem, backend, sweep, multipliers)


@parametrize_dtype
@parametrize_form
@pytest.mark.parametrize("probe_count", [0, 2])
@pytest.mark.parametrize("nodes", [1, [1, 2, 20]], ids=str)
def test_the_posterior_under_a_prior(dtype, form, probe_count, nodes):
    problem = BlockProblem(dtype, form)
    check_posterior(problem, problem.create_model(probe_count), nodes=nodes)


@parametrize_dtype
@parametrize_form
def test_a_block_with_too_large_a_loss_is_down_weighted(dtype, form):
    problem = BlockProblem(dtype, form)
    problem.Y[:, 2] += 5 * problem.draw_gaussian(len(problem.Y))
    weights = check_posterior(problem, problem.create_model()).statistics[:, WEIGHT]
    assert np.flatnonzero(weights < 1).tolist() == [2]


@parametrize_dtype
@parametrize_form
def test_a_mini_batch_limits_each_fits_variance_in_the_step_but_not_in_the_probes(dtype, form):
    problem = BlockProblem(dtype, form)
    problem.Y[:, ::2] += 0.3 * problem.draw_gaussian(len(problem.Y), 4)
    model = problem.create_model(probe_count=1)
    backend, sweep = problem.create_sweep(basis=model.extended_basis)
    fit = backend.fit_blocks(sweep, Prior.from_model(model, CONFIG, 1e-16, is_mini_batch=True))
    blocks = problem.extract_blocks(sweep)
    expected = [compute_posterior(A, y, model) for A, y in blocks]
    max_variance = CONFIG.batch_variance_ratio * model.noise**2
    weights = [min(max_variance * (p.dof + 1) / p.loss, 1) for p in expected]
    multipliers = [p.b * [w, w, w, 1] for p, w in zip(expected, weights, strict=True)]
    residuals = [p.residual for p in expected]
    assert min(weights) < max(weights) == 1
    assert_close(fit.statistics[:, STEP_WEIGHT], weights)
    assert_close(fit.gradient, sum_gradients(sweep, blocks, residuals, multipliers))


@parametrize_dtype
def test_the_prior_widens_for_a_large_column_only(dtype):
    problem = BlockProblem(dtype)
    problem.Y[:, 2] *= 100
    model = problem.create_model(widens_prior=True)
    backend, sweep = problem.create_sweep()
    limit = CONFIG.block_variance_ratio * (model.energies.sum() + model.noise**2)
    expected = [compute_posterior(A, y, model).b for A, y in problem.extract_blocks(sweep)]
    A = problem.A[2]
    y = problem.Y[:, 2]
    design_energy = max(len(y), np.linalg.norm(A @ problem.U[:, 0]) ** 2)
    factor = model.prior_factor * np.linalg.norm(y) / (limit * design_energy) ** 0.5
    expected[2] = compute_posterior(A, y, replace(model, prior_factor=factor)).b
    assert_close(backend.fit_blocks(sweep, create_prior(model)).B, expected)


@pytest.mark.parametrize("form", ["dense", "generated"])
@pytest.mark.parametrize(("rank", "probe_count"), [(1, 0), (2, 2), (4, 0), (6, 0)])
def test_blocks_that_exceed_the_cache(form, rank, probe_count):
    """They are streamed up to a width of 4, and read twice above it."""
    problem = BlockProblem(np.float64, form, q=3, m=101, n=1501, rank=rank, noise=1.0)
    assert problem.A[0].nbytes > 2**20
    check_least_squares(problem, *problem.create_sweep(), problem.draw_gaussian(3, rank))
    check_least_squares(problem, *problem.create_sweep(tangent=problem.draw_tangent(3)))
    check_posterior(problem, problem.create_model(probe_count), gains=np.array([[0.5, 3.0]]))


@parametrize_dtype
@pytest.mark.parametrize("form", ["dense", "operator"])
def test_zero_rows_change_no_result(dtype, form):
    problem = BlockProblem(dtype, form)
    problem.Y[4, ::2] += 30
    prior = create_prior(problem.create_model(outlier_threshold=1.2, widens_prior=True))
    backend, sweep = problem.create_sweep()
    expected = backend.fit_blocks(sweep, prior)
    problem.A = np.pad(problem.A, [(0, 0), (9, 31), (0, 0)])
    problem.Y = np.pad(problem.Y, [(9, 31), (0, 0)])
    backend, sweep = problem.create_sweep()
    fit = backend.fit_blocks(replace(sweep, blocks=replace(sweep.blocks, zero_rows=40)), prior)
    assert expected.statistics[::2, TAIL_COST].all()
    for actual_array, expected_array in zip(fit, expected, strict=True):
        assert_close(actual_array, expected_array)


@parametrize_dtype
@parametrize_form
def test_a_block_with_no_rows_gets_the_prior_mean(dtype, form):
    problem = BlockProblem(dtype, form)
    model = problem.create_model(outlier_threshold=1.2)
    backend, sweep = problem.create_sweep()
    rows = sweep.blocks.rows * (np.arange(7) != 2)
    sweep = replace(sweep, blocks=replace(sweep.blocks, rows=rows))
    fit = backend.fit_blocks(sweep, create_prior(model))
    blocks = problem.extract_blocks(sweep)
    expected = [compute_posterior(A, y, model) for A, y in blocks]
    residuals = [p.residual for p in expected]
    B = [p.b for p in expected]
    assert_close(fit.B[2], model.prior_mean)
    assert_close(fit.gradient, sum_gradients(sweep, blocks, residuals, B))


@parametrize_dtype
def test_a_block_with_no_outlier_gets_the_plain_posterior(dtype):
    problem = BlockProblem(dtype)
    fit = check_posterior(problem, problem.create_model(outlier_threshold=1.2))
    assert not fit.statistics[:, TAIL_COST].any()


@parametrize_dtype
@parametrize_form
@pytest.mark.parametrize(("m", "outlier_count"), [(6, 1), (8, 1), (40, 4), (200, 40)])
def test_outliers_do_not_affect_an_exact_fit(dtype, form, m, outlier_count):
    problem = BlockProblem(dtype, form, q=20, m=m, noise=0.0)
    problem.Y[:outlier_count] += 300 * problem.draw_gaussian(outlier_count, 20)
    model = problem.create_model(noise=1e-9, outlier_threshold=4e-9, widens_prior=True)
    backend, sweep = problem.create_sweep()
    fit = backend.fit_blocks(sweep, create_prior(model))
    np.testing.assert_allclose(fit.B, problem.B, atol=1e-9)
    np.testing.assert_allclose(fit.statistics[:, ROW_WEIGHT], m - outlier_count)
    assert fit.statistics[:, LOSS].max() < 1e-16


@parametrize_dtype
def test_equal_outliers_cannot_mask_each_other(dtype):
    problem = BlockProblem(dtype, q=50, m=12, rank=2, noise=0.0)
    problem.Y[:3] += 1e6
    model = problem.create_model(noise=1e-9, outlier_threshold=4e-9, widens_prior=True)
    backend, sweep = problem.create_sweep()
    np.testing.assert_allclose(
        backend.fit_blocks(sweep, create_prior(model)).B, problem.B, atol=1e-9
    )


@parametrize_dtype
@parametrize_form
@pytest.mark.parametrize("n", [13, 1501], ids=["cached", "streamed"])
def test_a_noisy_fit_with_outliers_is_that_of_the_other_rows(dtype, form, n):
    problem = BlockProblem(dtype, form, q=3, m=101, n=n)
    problem.Y[:5] += 1e5
    model = problem.create_model(outlier_threshold=1.2)
    backend, sweep = problem.create_sweep()
    fit = backend.fit_blocks(sweep, create_prior(model))
    blocks = [(A[5:], y[5:]) for A, y in problem.extract_blocks(sweep)]
    expected = [compute_posterior(A, y, model) for A, y in blocks]
    gradient = sum_gradients(sweep, blocks, [p.residual for p in expected], [p.b for p in expected])
    np.testing.assert_allclose(fit.B, [p.b for p in expected], atol=1e-9)
    np.testing.assert_allclose(fit.gradient, gradient, atol=1e-7)


def test_single_precision_a_is_computed_in_the_precision_of_y():
    problem = BlockProblem(np.float64)
    problem.A = problem.A.astype(np.float32)
    check_least_squares(problem, *problem.create_sweep())


def test_an_ill_conditioned_block_keeps_its_digits():
    A, _, U = draw_arrays(5, 4, 5, 20, 4)
    U[:, 3] = U[:, 0] + 1e-7 * U[:, 3]  # normal equations would lose 14 digits
    backend, sweep = create_sweep(A, (A @ U.sum(axis=1)).T, U)
    np.testing.assert_allclose(backend.fit_blocks(sweep, create_flat_prior(U)).B, 1, atol=1e-6)


@parametrize_dtype
def test_a_rank_deficient_block_has_the_least_squares_loss(dtype):
    A, Y, U = draw_arrays(6, 3, 8, 20, 3, dtype)
    A[0], A[1] = 0, np.outer(A[1, :, 0], A[1, 0])
    backend, sweep = create_sweep(A, Y, U)
    statistics = backend.fit_blocks(sweep, create_flat_prior(U)).statistics
    residuals = [y - W @ np.linalg.lstsq(W, y, 1e-12)[0] for W, y in zip(A @ U, Y.T, strict=True)]
    assert statistics[:, DOF].tolist() == [8, 7, 5]
    assert_close(statistics[:, LOSS], np.linalg.norm(residuals, axis=1) ** 2)


def test_the_thread_count_changes_no_bit():
    problem = BlockProblem(np.float64, q=150, m=60, n=200)
    fits = []
    assert problem.A.nbytes > PARALLEL_BYTES
    prior = create_prior(problem.create_model())
    for n_threads in (1, 2):
        backend, sweep = problem.create_sweep(3, n_threads)
        fits.append(backend.fit_blocks(sweep, prior))
    for first, second in zip(*fits, strict=True):
        np.testing.assert_array_equal(first, second)
