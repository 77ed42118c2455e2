"""Completion of real tables: units, outliers, empty lines, and rows that few nodes observe."""

import numpy as np
import pytest
from scipy import sparse

import fastlrmr as lr
from fastlrmr._config import CONFIG
from fastlrmr._data.entries import load_entries
from fastlrmr._data.entry_units import measure_log_spreads

pytestmark = pytest.mark.filterwarnings("ignore::fastlrmr.ConvergenceWarning")
ATTACKERS = [1, 4, 8]
AXIS_SHAPES = [(60, 1), (1, 200)]


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def draw_problem(rng, noise=0.0, density=0.4):
    X = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 200)) / 3**0.5
    return X, np.where(rng.random(X.shape) < density, X + noise * rng.normal(size=X.shape), np.nan)


def compute_rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def attack_kinds(kinds, attack):
    return lr.Adversary(lambda view: attack(view) if view.kind in kinds else view.own, ATTACKERS)


def test_log_spreads_match_a_loop(rng):
    M = np.where(
        rng.random((64, 30)) < np.linspace(0, 1, 30), rng.integers(4, size=(64, 30)), np.nan
    )
    spreads = measure_log_spreads(load_entries(M).columns, CONFIG)
    for column, value, count in zip(M.T, *spreads, strict=True):
        entries = column[~np.isnan(column)]
        half = len(entries) // 2
        logs = [
            np.log(abs(a - b))
            for a, b in zip(entries[:half], entries[half:], strict=False)
            if a != b
        ]
        assert (count, value * count) == pytest.approx((len(logs), sum(logs)))


@pytest.mark.parametrize("shape", AXIS_SHAPES)
@pytest.mark.parametrize("offset_size", [0, 50])
def test_exact_variables_in_their_own_units_keep_their_rank(rng, shape, offset_size):
    X, M = draw_problem(rng)
    scales = np.exp(4 * rng.normal(size=shape))
    offsets = offset_size * rng.normal(size=shape)
    result = lr.complete((M + offsets) * scales)
    assert (result.status, result.rank) == (lr.Status.EXACT, 4 if offset_size else 3)
    np.testing.assert_allclose(result.X / scales - offsets, X, atol=1e-6)


@pytest.mark.parametrize("shape", AXIS_SHAPES)
def test_noise_that_does_not_follow_the_scales(rng, shape):
    X, M = draw_problem(rng)
    scales = np.exp(2 * rng.normal(size=shape))
    result = lr.complete(M * scales + 0.05 * rng.normal(size=M.shape))
    assert result.rank == 3
    assert result.prior.noise == pytest.approx(0.05, rel=0.05)
    assert np.median(abs(result.X - X * scales)) < 0.015


@pytest.mark.parametrize("transpose", [False, True])
def test_a_narrow_table_is_close_to_the_conditional_mean(rng, transpose):
    Z = 0.8 * rng.normal(size=(400, 1)) + 0.6 * rng.normal(size=(400, 5))
    scales = np.array([5, 2, 14, 800, 0.8])
    offsets = np.array([44, 17, 200, 4200, 2008])
    mask = rng.random(Z.shape) < 0.1
    M = np.where(mask, np.nan, Z * scales + offsets)
    result = lr.complete(M.T if transpose else M)
    estimate = ((result.X.T if transpose else result.X) - offsets) / scales
    sums = np.where(mask, 0, Z).sum(axis=1, keepdims=True)
    expected = 0.64 * sums / (0.64 * (~mask).sum(axis=1, keepdims=True) + 0.36)
    assert compute_rmse((estimate - Z)[mask]) < 1.08 * compute_rmse((expected - Z)[mask])


def test_a_large_offset_costs_no_accuracy(rng):
    X, M = draw_problem(rng, noise=0.05)
    assert compute_rmse(lr.complete(M + 2e5).X - 2e5 - X) < 0.03


@pytest.mark.parametrize("nodes", [1, 5])
@pytest.mark.parametrize(
    ("fraction", "size", "noise"), [(0.001, 30, 0.05), (0.01, 9999, 0.05), (0.002, 1e9, 0)]
)
def test_gross_errors_cost_no_accuracy(rng, fraction, size, noise, nodes):
    X, M = draw_problem(rng, noise)
    result = lr.complete(M + size * (rng.random(M.shape) < fraction), nodes=nodes)
    assert (result.converged, result.rank, result.suspects) == (True, 3, [])
    assert compute_rmse(result.X - X) < 0.6 * noise + 1e-8


def test_rare_deviations_from_a_constant_are_not_fitted(rng):
    X = np.where(rng.random((200, 150)) < 0.02, rng.integers(1, 5, (200, 150)), 5.0)
    estimate = lr.complete(np.where(rng.random(X.shape) < 0.15, X, np.nan)).X
    assert compute_rmse(estimate - X) < 1.05 * X.std()


@pytest.mark.parametrize("nodes", [1, 4])
def test_empty_rows_and_columns_change_nothing(rng, nodes):
    M = draw_problem(rng, noise=0.1)[1] * np.exp(3 * rng.normal(size=(60, 1)))
    rows, columns = np.nonzero(~np.isnan(M))
    records = []
    padded = sparse.coo_array((M[rows, columns], (50 * rows, 3 * columns)), (3000, 600))
    result = lr.complete(padded, nodes=nodes, callback=records.append)
    expected = lr.complete(M, nodes=nodes)
    assert (result.n_iter, result.bytes_sent) == (expected.n_iter, expected.bytes_sent)
    np.testing.assert_allclose(result.X[::50, ::3], expected.X, atol=1e-8)
    np.testing.assert_allclose(result.U.T @ result.U, np.eye(result.rank), atol=1e-12)
    assert set(range(3000)) - set(result.undetermined_rows) == set(rows * 50)
    assert set(range(600)) - set(result.undetermined_columns) == set(columns * 3)
    assert len(records[-1].U) == 3000
    new_columns = result.estimate_columns(padded.tocsc()[:, :6])
    np.testing.assert_allclose(
        new_columns[::50, ::3], expected.estimate_columns(M[:, :2]), atol=1e-8
    )
    resumed = lr.complete(padded, nodes=[300, 300], init=result.U, max_iter=8)
    assert len(resumed.U) == 3000


@pytest.mark.parametrize("noise", [0, 0.05])
def test_rows_that_three_nodes_observe_are_solved(rng, noise):
    X, M = draw_problem(rng, noise, density=0.6)
    M[-10:, 60:] = np.nan
    result = lr.complete(M, nodes=10)
    assert (result.converged, result.suspects) == (True, [])
    assert compute_rmse((result.X - X)[-10:]) < noise + 1e-6


@pytest.mark.parametrize(
    ("kind", "attack"),
    [("gradient", lambda view: 0 * view.own), ("curvature", lambda view: 1e50 * (view.own + 1e-9))],
)
def test_nodes_that_only_shorten_the_step_do_not_slow_the_solve(rng, kind, attack):
    X, M = draw_problem(rng, density=0.6)
    M[-10:, ~np.isin(np.arange(200) // 20, [0, 2, 3, *ATTACKERS])] = np.nan
    result = lr.complete(M, 3, nodes=10, adversary=attack_kinds([kind], attack), max_iter=60)
    assert result.converged
    assert set(result.suspects) <= set(ATTACKERS)
    assert compute_rmse(result.X - X) < 1e-4


@pytest.mark.parametrize("shape", [(1, 1), *AXIS_SHAPES])
@pytest.mark.parametrize("size", [-50, 50])
def test_a_minority_cannot_set_the_units(rng, shape, size):
    X, M = draw_problem(rng)
    scales = np.exp(3 * rng.normal(size=shape))
    kinds = ["log_spreads", "row_log_scales", "has_column_scales"]
    adversary = attack_kinds(kinds, lambda view: size * view.rng.random(view.own.shape))
    result = lr.complete(M * scales, nodes=10, adversary=adversary)
    assert result.prior.units.has_scales == (scales.size > 1)
    np.testing.assert_allclose(result.X / scales, X, atol=1e-6)


def test_few_entries_for_each_unknown_suffice(rng):
    X = rng.normal(size=(300, 4)) * np.geomspace(1, 0.1, 4) @ rng.normal(size=(4, 300))
    result = lr.complete(np.where(rng.random(X.shape) < 1.7 * 8 / 300, X, np.nan), 4)
    assert result.status is lr.Status.EXACT
    assert (abs(result.X - X) < 1e-6).mean() > 0.98


@pytest.mark.parametrize("shape", [(1, 1), *AXIS_SHAPES])
def test_new_columns_are_estimated_in_the_learned_units(rng, shape):
    X, M = draw_problem(rng, noise=0.05)
    scales = np.exp(3 * rng.normal(size=shape)) * np.ones(X.shape)
    M[np.isfinite(M[:, -1]).argmax(), -1] = 500
    result = lr.complete((M * scales)[:, :180])
    estimate = result.estimate_columns((M * scales)[:, 180:])
    assert compute_rmse(estimate / scales[:, 180:] - X[:, 180:]) < 0.05
    with pytest.raises(ValueError, match="n = 60 rows"):
        result.estimate_columns(M[1:])


def test_a_warning_speaks_of_entries(rng):
    with pytest.warns(lr.ConvergenceWarning, match="too few entries"):
        lr.complete(draw_problem(rng, density=0.03)[1], 3)


def draw_contaminated(rng, fraction, size, noise):
    X = rng.normal(size=(120, 3)) @ rng.normal(size=(3, 150)) / 3**0.5
    deviations = np.where(rng.random(X.shape) < fraction, size, noise)
    return X, np.where(rng.random(X.shape) < 0.4, X + deviations * rng.normal(size=X.shape), np.nan)


@pytest.mark.parametrize("fraction", [0.02, 0.1])
@pytest.mark.parametrize("size", [3, 10, 1000])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_tenth_of_the_entries_may_be_gross_errors(rng, fraction, size, noise):
    X, M = draw_contaminated(rng, fraction, size, noise)
    result = lr.complete(M)
    assert result.converged
    assert result.rank == 3
    assert np.linalg.norm(result.X - X) < (noise / 2 + 1e-8) * np.linalg.norm(X)


@pytest.mark.parametrize("size", [10, 1000])
def test_an_inexact_fit_with_too_many_outliers_is_not_confirmed(rng, size):
    assert not lr.complete(draw_contaminated(rng, 0.2, size, 0.05)[1]).converged


@pytest.mark.parametrize("is_binary", [False, True])
def test_the_nonzero_entries_of_a_table_of_zeros_are_not_outliers(rng, is_binary):
    """A fifth of the entries are positive amounts, or a twenty-fifth are ones."""
    scores = rng.normal(size=(100, 2)) @ rng.normal(size=(2, 150))
    if is_binary:
        means = 1 / (1 + np.exp(4 - scores))
        M = rng.random(means.shape) < means
    else:
        means = np.exp(scores / 3)
        M = 5 * rng.exponential(means) * (rng.random(means.shape) < 0.2)
    X = lr.complete(np.where(rng.random(M.shape) < 0.6, M, np.nan)).X
    assert X.mean() == pytest.approx(means.mean(), rel=0.25)
    assert np.linalg.norm(X - means) < np.linalg.norm(means)
