"""Nodes with few rows, unlike nodes, and nodes that take part only at times."""

import warnings

import numpy as np
import pytest
from oracles import error, measure

import fastlrmr as lr

BYZANTINE_NODES = [1, 4, 7]


@pytest.mark.parametrize("dtype", [float, complex, np.float32])
@pytest.mark.parametrize("rows", [2, 3, 4])
def test_a_node_may_hold_fewer_rows_than_the_rank(rows, dtype):
    p = lr.make_problem(n=30, q=100, rank=4, m=10 * rows, dtype=dtype)
    result = lr.recover(
        p.A, p.Y, nodes=10, adversary=lr.Adversary("reverse_gradient", BYZANTINE_NODES)
    )
    assert (result.rank, result.suspects) == (4, BYZANTINE_NODES)
    assert p.error(result.X) < (1e-4 if dtype is np.float32 else 1e-8)


@pytest.mark.parametrize("attack", lr.attacks.ATTACKS)
def test_no_attack_on_one_b_prevents_the_right_result(attack):
    p = lr.make_problem(n=30, q=60, rank=3, m=30)
    byzantine = lr.Adversary(attack, BYZANTINE_NODES)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)  # an attack may get columns listed
        result = lr.recover(p.A, p.Y, 3, nodes=10, adversary=byzantine, max_iter=200)
    miss = np.delete(result.X - p.X, result.undetermined_columns, axis=1)
    assert result.status is lr.Status.EXACT
    assert np.linalg.norm(miss) < 1e-7 * np.linalg.norm(p.X)
    assert set(result.suspects) <= set(BYZANTINE_NODES)


@pytest.mark.parametrize("attack", ["reverse_gradient", "whisper"])
def test_few_noisy_rows_are_nearly_as_good_as_pooled_ones(attack):
    p = lr.make_problem(n=60, q=100, rank=4, m=60, noise=0.1)
    result = lr.recover(p.A, p.Y, 4, nodes=10, adversary=lr.Adversary(attack, range(3)))
    assert p.error(result.X) < 1.4 * p.error(lr.recover(p.A[:, 18:], p.Y[18:], 4).X)


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("quiet", [0, 1e-3])
def test_a_noisy_node_is_no_suspect_and_does_not_spoil_the_rest(quiet, split):
    p = lr.make_problem(n=40, q=100, rank=2, m=100)
    levels = np.r_[np.full(80, quiet), np.full(20, 0.1)]
    noise = np.random.default_rng(0).standard_normal(p.Y.shape) * p.Y.std()
    Y = p.Y + noise * (levels[:, None] if split == "rows" else levels)
    result = lr.recover(p.A, Y, nodes=5, split=split)
    assert (result.rank, result.suspects) == (2, [])
    assert error(result.X[:, :80], p.X[:, :80]) < max(quiet, 1e-8)
    assert p.error(result.X) < 0.02


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("owners", [[3], [0, 2, 4]])
def test_a_node_may_have_a_direction_of_its_own(owners, noise):
    rng = np.random.default_rng(0)
    p = lr.make_problem(n=30, q=125, rank=2, m=50)
    X = p.X.copy()
    for node in owners:
        X[:, 25 * node : 25 * node + 25] += np.outer(rng.normal(size=30), rng.normal(size=25)) / 8
    Y = measure(p.A, X)
    result = lr.recover(
        p.A, Y + noise * Y.std() * rng.normal(size=Y.shape), nodes=5, split="columns"
    )
    assert error(result.X, X) < max(2 * noise, 1e-7)
    assert result.suspects == []
    np.testing.assert_allclose(result.U.T @ result.U, np.eye(result.rank), atol=1e-10)


@pytest.mark.parametrize("byzantine", [[], [2, 5]])
def test_nodes_may_scale_their_features_differently(byzantine):
    rng = np.random.default_rng(1)
    p = lr.make_problem(n=30, q=200, rank=2, m=30)
    A = p.A * rng.lognormal(0, 1, (10, 1, 30)).repeat(20, axis=0)
    Y = measure(A, p.X)
    Y += 0.05 * Y.std() * rng.standard_normal(Y.shape)
    result = lr.recover(A, Y, nodes=10, split="columns", adversary=lr.Adversary("alie", byzantine))
    assert p.error(result.X) < (3 if byzantine else 1.5) * p.error(lr.recover(A, Y).X)
    assert set(result.suspects) <= set(byzantine)


def test_a_third_of_many_nodes_take_part_in_a_round():
    p = lr.make_problem(n=30, q=1000, rank=2, m=20)
    byzantine = lr.Adversary("gaussian", range(10))
    result = lr.recover(
        p.A, p.Y, nodes=100, split="columns", participation=0.3, adversary=byzantine
    )
    assert p.error(result.X) < 1e-8
    assert result.suspects == [*range(10)]
    assert 20 < np.median([np.count_nonzero(record.weights) for record in result.history]) < 35


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("participation", [0.05, 0.7, [1, 0.5, 0, 0.1, 1, 0.9, 1]], ids=str)
def test_absence_costs_no_accuracy_and_is_no_offence(participation, split, noise):
    p = lr.make_problem(30, 70, 2, 70, noise=noise)
    adversary = lr.Adversary("nan", [4])
    result = lr.recover(
        p.A, p.Y, nodes=7, split=split, participation=participation, adversary=adversary
    )
    assert p.error(result.X) < max(noise / 2, 1e-8)
    assert result.suspects == [4]


@pytest.mark.parametrize("participation", [0, -0.1, 1.5, np.nan, [1, 1], "half"])
def test_a_bad_participation_is_refused(participation):
    p = lr.make_problem(10, 10, 1, 9)
    with pytest.raises(ValueError, match="participation"):
        lr.recover(p.A, p.Y, nodes=3, participation=participation)


@pytest.mark.parametrize("attack", ["mimic", "zero", "warp"])
@pytest.mark.parametrize("seed", range(3))
def test_an_attack_cannot_magnify_a_rare_category(attack, seed):
    rng = np.random.default_rng(seed)
    categories = np.eye(4)[np.arange(20) % 3][None].repeat(100, 0)
    categories[[45, 65, 95], 0] = [0, 0, 0, 1]  # three rows, each on another honest node
    A = np.dstack([categories, rng.normal(size=(100, 20, 4)), np.ones((100, 20))])
    X = np.outer(rng.normal(size=9), 1 + 0.1 * rng.normal(size=100))
    Y = measure(A, X) + 0.3 * rng.normal(size=(20, 100))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)  # the categories are collinear
        result = lr.recover(
            A, Y, nodes=10, split="columns", adversary=lr.Adversary(attack, range(3))
        )
    assert abs(result.X).max() < 5 * abs(X).max()


def test_a_noisy_node_may_have_fewer_measurements_than_u_has_entries():
    p = lr.make_problem(n=30, q=92, rank=3, m=40)
    Y = p.Y.copy()
    Y[:, 90:] += 0.01 * Y.std() * np.random.default_rng(0).standard_normal((40, 2))
    with pytest.warns(lr.ConvergenceWarning, match=r"columns \[90, 91\]"):
        result = lr.recover(p.A, Y, nodes=[30, 30, 30, 2], split="columns")
    assert error(result.X[:, :90], p.X[:, :90]) < 1e-6
    assert p.error(result.X) < 0.01
