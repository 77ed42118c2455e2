import numpy as np
import pytest
from oracles import altgdmin, node_round

import fastlrmr as lr


@pytest.fixture(scope="module")
def p():
    return lr.make_problem(n=80, q=120, rank=2, m=180, seed=1)


def near(U, distance):
    return np.linalg.qr(U + np.random.default_rng(0).standard_normal(U.shape) * distance / 9)[0]


def reverse_gradients(view):
    return lr.attacks.ReverseGradient()(view) if view.kind == "gradient" else view.own


def bases(p, **options):
    seen = []
    result = lr.recover(
        p.A, p.Y, 2, method="altgdmin", callback=lambda r: seen.append(r.U), **options
    )
    return result, seen


@pytest.mark.parametrize(("groups", "attackers"), [(None, 0), (None, 2), (3, 1)])
def test_matches_the_oracle_round_by_round(p, groups, attackers):
    start = near(p.U, 0.3)
    adversary = lr.Adversary(reverse_gradients, range(attackers))
    with pytest.warns(lr.ConvergenceWarning, match="max_iter"):
        _, seen = bases(p, nodes=6, groups=groups, init=start, adversary=adversary, max_iter=8)
    expected = altgdmin(p.A, p.Y, start, 6, attackers, 8, groups or 6)
    for ours, theirs in zip(seen, expected, strict=True):
        assert lr.subspace_distance(ours, theirs) < 1e-9


def test_the_power_start_is_the_top_of_the_truncated_back_projection(p):
    Y = p.Y.copy()
    Y[3, 5] = 60
    X0 = np.einsum("kmn,mk->nk", p.A, np.where(Y**2 > 9 * np.mean(Y**2), 0, Y))
    with pytest.warns(lr.ConvergenceWarning):
        start = lr.recover(p.A, Y, 2, method="altgdmin", init="power", max_iter=0).U
    assert lr.subspace_distance(start, np.linalg.svd(X0)[0][:, :2]) < 1e-9


@pytest.mark.parametrize("init", [None, "subspace_median"])
def test_the_error_decays_geometrically_under_attack(p, init):
    result, seen = bases(p, nodes=6, init=init, adversary=lr.Adversary("reverse_gradient", [0, 1]))
    distances = np.array([lr.subspace_distance(U, p.U) for U in seen])
    assert (distances[5:] / distances[:-5] < 0.8).all()
    assert p.error(result.X) < 1e-9


@pytest.mark.parametrize("method", ["auto", "altgdmin"])
def test_the_plain_mean_fails_under_attack_and_says_so(p, method):
    adversary = lr.Adversary("reverse_gradient", [0, 1], spare_start=True)
    with pytest.warns(lr.ConvergenceWarning):
        result = lr.recover(
            p.A, p.Y, 2, nodes=6, method=method, aggregator="mean", adversary=adversary, max_iter=99
        )
    assert p.error(result.X) > 0.5


@pytest.mark.parametrize("distance", [1e-1, 1e-3, 1e-6])
def test_the_three_facts_about_an_honest_node(p, distance):
    U = near(p.U, distance)
    seen = {}

    def listen(view):
        seen.setdefault(view.kind, view.honest[0].copy())
        return view.own

    options = {"nodes": 2, "init": U, "adversary": lr.Adversary(listen, [1])}
    with pytest.warns(lr.ConvergenceWarning):
        lr.recover(p.A, p.Y, 2, method="altgdmin", max_iter=1, **options)
    B, G, _ = node_round(p.A[:, :90], p.Y[:90].T, U)
    sent = seen["gradient"] / np.linalg.norm(seen["gradient"])
    np.testing.assert_allclose(sent, G / np.linalg.norm(G), atol=1e-8)

    sigma_max = np.linalg.norm(p.X, 2)
    expected = 90 * (U @ B - p.X) @ B.T
    assert np.linalg.norm(B - U.T @ p.X) <= 0.4 * lr.subspace_distance(U, p.U) * sigma_max
    assert np.linalg.norm(B, 2) <= 1.1 * sigma_max
    assert np.linalg.norm(G - expected) <= 0.25 * np.linalg.norm(expected)


@pytest.mark.parametrize("method", ["auto", "altgdmin"])
def test_sample_splitting_converges(method):
    p = lr.make_problem(n=30, q=100, rank=2, m=600)
    adversary = lr.Adversary("reverse_gradient", [0])
    result = lr.recover(
        p.A, p.Y, 2, nodes=4, method=method, sample_splitting=True, adversary=adversary
    )
    assert p.error(result.X) < 1e-9
    assert result.passes < result.n_iter / 2


def test_sample_splitting_gives_each_update_rows_of_its_own():
    p = lr.make_problem(n=30, q=100, rank=2, m=70)

    def residuals(spoilt_fold):
        Y = p.Y.copy()
        Y[10 * spoilt_fold : 10 * spoilt_fold + 10] *= -1
        with pytest.warns(lr.ConvergenceWarning):
            result = lr.recover(p.A, Y, 2, method="altgdmin", sample_splitting=3, max_iter=3)
        return [record.residual for record in result.history]

    clean = residuals(7)
    for fold, first_round_to_differ in [(1, 0), (2, 0), (3, 1), (4, 1), (5, 2), (6, 2)]:
        assert np.isclose(residuals(fold), clean).tolist().index(False) == first_round_to_differ


def test_a_slow_step_on_exact_data_is_not_called_a_noise_floor():
    p = lr.make_problem(n=150, q=150, rank=3, m=100, condition=10)
    adversary = lr.Adversary("reverse_gradient", [0])
    with pytest.warns(lr.ConvergenceWarning):
        lr.recover(p.A, p.Y, nodes=4, method="altgdmin", adversary=adversary, max_iter=300)
