"""Features and rows in any units, bad entries of Y, and tasks with few samples."""

import gc
import warnings
import weakref

import numpy as np
import pytest
import scipy.sparse
from oracles import error, measure

import fastlrmr as lr
from fastlrmr._base.linalg import gaussian

N = 30
Q = 60
M = 100
LIAR = lr.Adversary("reverse_gradient", [1])
FEDERATIONS = pytest.mark.parametrize(
    "options",
    [{}, {"nodes": 5, "adversary": LIAR}, {"nodes": 5, "split": "columns", "adversary": LIAR}],
    ids=["one node", "rows", "columns"],
)


def draw(seed=0, n=N, q=Q, rank=2, m=M, dtype=float):
    rng = np.random.default_rng(seed)
    A, U, B = (gaussian(rng, shape, dtype) for shape in ((q, m, n), (n, rank), (rank, q)))
    return rng, A, U @ B


def assert_solved(result, X, options, back=lambda X: X):
    assert result.status is lr.Status.EXACT
    assert error(back(result.X), X) < 1e-7
    assert result.suspects == [1] * ("adversary" in options)
    np.testing.assert_allclose(result.U.conj().T @ result.U, np.eye(result.rank), atol=1e-12)


def mixings(rng):
    year = np.eye(N)
    year[0, 1] = 2000
    year[1, 1] = 5
    rotation = np.linalg.qr(rng.standard_normal((N, N)))[0]
    return {
        "one large": np.diag(np.r_[1e6, np.ones(N - 1)]),
        "one small": np.diag(np.r_[1e-6, np.ones(N - 1)]),
        "all over 16 decades": np.diag(np.geomspace(1e-8, 1e8, N)),
        "nearly collinear": year,
        "correlated": np.diag(np.geomspace(1, 1e-4, N)) @ rotation,
    }


@FEDERATIONS
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("mixing", mixings(np.random.default_rng(0)))
def test_features_may_be_in_any_units(mixing, dtype, options):
    rng, A, X = draw(dtype=dtype)
    T = mixings(rng)[mixing]
    result = lr.recover(A @ T, measure(A, X), **options)
    assert_solved(result, X, options, lambda found: T @ found)
    assert result.n_iter < 60


@FEDERATIONS
@pytest.mark.parametrize("rows", ["one large", "log-normal", "and one large feature"])
def test_rows_may_be_in_any_units(rows, options):
    rng, A, X = draw(1)
    A *= (
        np.r_[1e4, np.ones(M - 1)][:, None]
        if rows == "one large"
        else rng.lognormal(0, 2, (Q, M, 1))
    )
    units = np.r_[1e4 if "feature" in rows else 1, np.ones(N - 1)]
    result = lr.recover(A * units, measure(A, X), **options)
    assert_solved(result, X, options, lambda found: units[:, None] * found)


def test_an_operator_may_have_features_and_rows_in_any_units():
    rng, A, X = draw(2, q=30)
    A = A * rng.lognormal(0, 1, (30, M, 1))
    units = np.geomspace(1e-3, 1e3, N)
    result = lr.recover([scipy.sparse.csr_array(a * units) for a in A], measure(A, X), nodes=3)
    assert_solved(result, X, {}, lambda found: units[:, None] * found)


def test_features_too_many_for_a_whole_covariance_are_scaled_and_centered():
    rng, A, X = draw(3, n=2100, q=40, rank=1, m=300)
    A = A + 3
    units = rng.lognormal(0, 2, 2100)
    result = lr.recover(A * units, measure(A, X), 1)
    assert_solved(result, X, {}, lambda found: units[:, None] * found)
    assert result.passes < 200


@pytest.mark.parametrize("attack", lr.attacks.ATTACKS)
def test_the_coordinates_withstand_every_attack(attack):
    rng, A, X = draw(4)
    T = mixings(rng)["correlated"]
    byzantine = lr.Adversary(attack, [1, 4, 7])
    result = lr.recover(A @ T, measure(A, X), 2, nodes=10, adversary=byzantine)
    assert error(T @ result.X, X) < 1e-7
    assert result.n_iter < 60


@pytest.mark.parametrize("size", [-1, 1e-3, 1, 1e6])
def test_attackers_cannot_hide_a_weak_direction_in_the_covariance(size):
    def fill_in(view):
        if view.kind != "covariance":
            return view.own
        weakest = np.linalg.eigh(view.mean)[1][:, 0]
        return view.own + size * np.outer(weakest, weakest)

    rng, A, X = draw(5)
    T = mixings(rng)["nearly collinear"]
    result = lr.recover(
        A @ T, measure(A, X), 2, nodes=10, adversary=lr.Adversary(fill_in, range(3))
    )
    assert error(T @ result.X, X) < 1e-7
    assert result.n_iter < 40


@FEDERATIONS
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(("share", "size"), [(2e-4, 1e8), (0.005, 100), (0.03, 30), (0.01, 0.5)])
def test_bad_entries_of_y_leave_no_trace(share, size, dtype, options):
    rng, A, X = draw(6, m=200, dtype=dtype)
    Y = measure(A, X)
    Y += (rng.random(Y.shape) < share) * size * Y.std() * rng.standard_normal(Y.shape)
    assert_solved(lr.recover(A, Y, **options), X, options)


@pytest.mark.parametrize("options", [{}, {"nodes": 5, "split": "columns"}])
@pytest.mark.parametrize(("share", "size"), [(0.005, 10), (0.03, 1e4), (0.08, 1e4)])
def test_outliers_that_mask_each_other_in_short_columns_leave_no_trace(share, size, options):
    rng, A, X = draw(6, q=500, m=16)
    Y = measure(A, X)
    Y += (rng.random(Y.shape) < share) * size * Y.std() * rng.standard_normal(Y.shape)
    assert_solved(lr.recover(A, Y, 2, **options), X, options)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_column_with_more_outliers_than_it_can_bear_is_listed(noise):
    rng, A, X = draw(6, q=500, m=16)
    Y = measure(A, X)
    Y += noise * Y.std() * rng.standard_normal(Y.shape)
    Y[:12, 7] += Y.std() * np.geomspace(1, 100, 12)
    with pytest.warns(lr.ConvergenceWarning, match=r"columns \[7\]"):
        result = lr.recover(A, Y, 2)
    assert error(np.delete(result.X, 7, 1), np.delete(X, 7, 1)) < max(noise, 1e-7)


def test_one_column_with_an_outlier_at_every_node_is_right():
    _, A, X = draw(1, n=40, q=100, rank=3)
    A *= np.geomspace(0.3, 10, 40) * np.tile(np.geomspace(1, 100, 20), 5)[:, None]
    Y = measure(A, X)
    Y[3::20, 7] *= -100
    assert_solved(lr.recover(A, Y, 3, nodes=5), X, {})


def test_heavy_tailed_noise_costs_little():
    rng, A, X = draw(7)
    Y = measure(A, X)
    gaussian_error = error(lr.recover(A, Y + rng.standard_normal(Y.shape)).X, X)
    assert error(lr.recover(A, Y + rng.standard_cauchy(Y.shape)).X, X) < 5 * gaussian_error


def posterior_means(A, Y, U, mean, covariance, noise):
    W = A @ U
    gain = covariance @ W.swapaxes(1, 2)
    spread = W @ gain + noise**2 * np.eye(len(Y))
    return U @ (mean + (gain @ np.linalg.solve(spread, (Y.T - W @ mean)[..., None]))[..., 0]).T


@pytest.mark.parametrize("options", [{}, {"nodes": 4, "split": "columns"}], ids=str)
@pytest.mark.parametrize(("m", "noise"), [(1, 0.3), (2, 0.3), (4, 0.5), (10, 1.5)])
def test_tasks_with_few_samples_do_nearly_as_well_as_with_the_true_prior(m, noise, options):
    rng, A, _ = draw(9, n=12, q=3000, m=m)
    U = np.linalg.qr(rng.standard_normal((12, 3)))[0]
    mean = [2, 0, 0]
    deviations = [0.3, 1, 0.7]
    X = U @ (mean + rng.standard_normal((3000, 3)) * deviations).T
    Y = measure(A, X) + noise * rng.standard_normal((m, 3000))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)
        result = lr.recover(A, Y, 3, **options)
    best = posterior_means(A, Y, U, mean, np.diag(deviations) ** 2, noise)
    assert error(result.X, X) < 1.15 * error(best, X)


def test_new_columns_are_posterior_means_under_the_learned_prior():
    rng, A, X = draw(10, q=200)
    A *= rng.lognormal(0, 2, N)
    Y = measure(A, X + 1)
    result = lr.recover(A, Y + 0.3 * Y.std() * rng.standard_normal(Y.shape), 3)
    prior = result.prior
    assert prior.noise == pytest.approx(0.3 * Y.std(), rel=0.05)
    covariance = prior.factor @ prior.factor.T
    expected = posterior_means(A[:, :1], Y[:1], result.U, prior.mean, covariance, prior.noise)
    assert np.median(abs(result.estimate_columns(A[:, :1], Y[:1]) / expected - 1)) < 1e-9


@pytest.mark.parametrize("given", [1, 3, 6])
def test_a_start_of_another_rank_does_not_fix_the_rank(given):
    _, A, X = draw(11, rank=4)
    result = lr.recover(A, measure(A, X), init=np.linalg.svd(X)[0][:, :given])
    assert result.rank == 4
    assert error(result.X, X) < 1e-8


@FEDERATIONS
def test_the_data_is_freed_without_the_collector(options):
    _, A, X = draw()
    alive = weakref.ref(A)
    lr.recover(A, measure(A, X), **options)  # compiling leaves cycles of its own
    gc.collect()
    gc.disable()
    try:
        lr.recover(A, measure(A, X), **options)
        del A
        assert alive() is None
    finally:
        gc.enable()
