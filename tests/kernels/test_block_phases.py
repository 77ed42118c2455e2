"""The search for the phases of magnitudes, against NumPy."""

import itertools

import numpy as np
import pytest
from block_problems import (
    BlockProblem,
    assert_close,
    compute_posterior,
    create_prior,
    parametrize_dtype,
    parametrize_form,
    sum_gradients,
)

from fastlrmr._backends.interface import PhaseSearch
from fastlrmr._base.linalg import align_phases
from fastlrmr._kernels.blocks.records import LOSS, WEIGHT


def create_model(problem, noise, probe_count=0):
    return problem.create_model(probe_count, noise=noise, prior_mean=0 * problem.B[0])


def fit_magnitudes(problem, model, start_count=32, phases=None, n_threads=None):
    """Return the fit of |Y|, its sweep, and the (q, m) phases that it found."""
    problem.Y = abs(problem.Y)
    backend, sweep = problem.create_sweep(n_threads=n_threads, basis=model.extended_basis)
    phases = np.zeros_like(sweep.y) if phases is None else phases.flatten()
    starts = np.random.default_rng(0).standard_normal((start_count, model.rank * sweep.parts))
    fit = backend.fit_blocks(sweep, create_prior(model), search=PhaseSearch(phases, starts))
    return fit, sweep, phases.reshape(problem.Y.shape[::-1])


def test_the_signs_are_the_best_of_all_patterns():
    problem = BlockProblem(np.float64, q=12, m=9, rank=2, noise=1.0)
    fit = fit_magnitudes(problem, create_model(problem, 1e-9), start_count=200)[0]
    patterns = np.array(list(itertools.product([-1, 1], repeat=9))).T
    expected = [
        np.linalg.lstsq(W, patterns * y[:, None])[1].min()
        for W, y in zip(problem.A @ problem.U, problem.Y.T, strict=True)
    ]
    np.testing.assert_allclose(fit.statistics[:, LOSS], expected, rtol=0.011)


@parametrize_dtype
@parametrize_form
@pytest.mark.parametrize("probe_count", [0, 1])
def test_exact_magnitudes_give_b_up_to_its_phase(dtype, form, probe_count):
    problem = BlockProblem(dtype, form, q=20, m=37, noise=0.0)
    B = fit_magnitudes(problem, create_model(problem, 1e-9, probe_count))[0].B
    np.testing.assert_allclose(align_phases(B.T[:3], problem.B.T), problem.B.T, atol=1e-8)


@parametrize_dtype
@parametrize_form
@pytest.mark.parametrize("probe_count", [0, 1])
def test_the_fit_is_the_linear_one_at_the_phases_found(dtype, form, probe_count):
    problem = BlockProblem(dtype, form)
    model = create_model(problem, 0.1, probe_count)
    fit, sweep, phases = fit_magnitudes(problem, model)
    blocks = list(zip(problem.A, phases * problem.Y.T, strict=True))
    expected = [compute_posterior(A, y, model) for A, y in blocks]
    residuals = [p.residual for p in expected]
    B = np.array([p.b for p in expected])
    multipliers = B * fit.statistics[:, WEIGHT, None]
    assert_close(abs(phases), np.ones(phases.shape))
    assert_close(fit.B, B)
    assert_close(fit.gradient, sum_gradients(sweep, blocks, residuals, multipliers))


@parametrize_dtype
def test_with_no_starts_the_search_continues_from_the_given_phases(dtype):
    problem = BlockProblem(dtype, m=8, noise=0.0)
    given = np.sign(problem.Y.T)
    fit, _, phases = fit_magnitudes(problem, create_model(problem, 1e-9), 0, given)
    np.testing.assert_allclose(phases, given, atol=1e-6)
    np.testing.assert_allclose(fit.B, problem.B, atol=1e-6)


@parametrize_dtype
def test_zero_magnitudes_give_a_zero_column(dtype):
    problem = BlockProblem(dtype)
    problem.Y[:, 2] = 0
    fit = fit_magnitudes(problem, create_model(problem, 0.1))[0]
    assert not fit.B[2].any()
    assert np.isfinite(fit.gradient).all()


def test_the_thread_count_changes_no_bit():
    problem = BlockProblem(np.float64, q=150, m=40, n=100)
    model = create_model(problem, 0.1)
    fits = [fit_magnitudes(problem, model, 2, n_threads=n_threads)[0] for n_threads in (1, 2)]
    for first, second in zip(*fits, strict=True):
        np.testing.assert_array_equal(first, second)
