"""Default solves of noisy data: their passes, their accuracy, and what the result says of them."""

import warnings

import numpy as np
import pytest
from oracles import error, measure

import fastlrmr as lr


@pytest.mark.parametrize(
    "options", [{}, {"nodes": 5}, {"nodes": 5, "split": "columns"}], ids=["one", "rows", "columns"]
)
def test_a_noisy_solve_finds_the_rank_in_a_few_passes(options):
    p = lr.make_problem(n=200, q=300, rank=3, m=100, noise=0.05, condition=3)
    result = lr.recover(p.A, p.Y, **options)
    assert (result.status, result.rank) == (lr.Status.NOISE_FLOOR, 3)
    assert result.passes <= 8
    assert p.error(result.X) < 1.05 * p.error(lr.recover(p.A, p.Y, 3, init=p.U).X)


@pytest.mark.parametrize("size", [0.3, 1, 3, 10])
def test_a_bias_that_is_small_in_each_column_costs_little(size):
    p = lr.make_problem(n=40, q=400, rank=3, m=100, noise=0.1)
    adversary = lr.Adversary(lr.attacks.Bias(size), range(3))
    result = lr.recover(p.A, p.Y, nodes=10, adversary=adversary)
    assert p.error(result.X) < 1.15 * p.error(lr.recover(p.A[:, 30:], p.Y[30:]).X)


@pytest.mark.parametrize("seed", range(5))
def test_moderate_outliers_in_short_columns_are_found(seed):
    p = lr.make_problem(24, 120, 3, 20, noise=0.01, seed=seed)
    rng = np.random.default_rng(seed)
    outliers = (rng.random(p.Y.shape) < 0.05) * rng.normal(0, 2 * p.Y.std(), p.Y.shape)
    assert p.error(lr.recover(p.A, p.Y + outliers).X) < 0.02


@pytest.mark.parametrize(("rank", "node_count"), [(2, 5), (3, 10), (5, 5)])
def test_moderate_outliers_cost_little_with_few_rows_a_node(rank, node_count):
    p = lr.make_problem(50, 200, rank, 40, noise=0.05)
    rng = np.random.default_rng(0)
    outliers = (rng.random(p.Y.shape) < 0.04) * 2.5 * p.Y.std()
    result = lr.recover(p.A, p.Y + outliers, nodes=node_count)
    assert (result.status, result.rank) == (lr.Status.NOISE_FLOOR, rank)
    assert p.error(result.X) < 1.15 * p.error(lr.recover(p.A, p.Y, nodes=node_count).X)


def test_zero_padding_gives_the_result_of_ragged_input():
    p = lr.make_problem(20, 40, 3, 120, noise=0.02)
    rng = np.random.default_rng(0)
    row_counts = rng.integers(8, 40, 40)
    mask = np.arange(120) < row_counts[:, None]
    ragged = lr.recover(
        [a[:count] for a, count in zip(p.A, row_counts, strict=True)],
        [y[:count] for y, count in zip(p.Y.T, row_counts, strict=True)],
    )
    padded = lr.recover(p.A * mask[:, :, None], p.Y * mask.T)
    assert padded.converged
    assert p.error(padded.X) < 1.1 * p.error(ragged.X)


def test_a_feature_that_a_minority_measures_makes_no_suspect():
    p = lr.make_problem(40, 40, 3, 120)
    A = p.A.copy()
    A[:, :, 0] *= np.isin(np.arange(120) // 12, [0, 2, 3])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)
        result = lr.recover(A, measure(A, p.X), 3, nodes=10)
    assert result.suspects == []
    rows = np.setdiff1d(np.arange(40), result.undetermined_rows)
    assert len(rows) >= 39
    assert error(result.X[rows], p.X[rows]) < 1e-7


@pytest.mark.parametrize("rank", [3, "auto"])
def test_a_component_far_weaker_than_the_others_is_found(rank):
    p = lr.make_problem(40, 60, 3, 40, condition=1e7)
    result = lr.recover(p.A, p.Y, rank)
    assert result.rank == 3
    assert p.error(result.X) < 1e-9


def test_trial_rounds_count_like_any_other():
    p = lr.make_problem(20, 20, 1, 24, noise=0.01)
    records = []
    result = lr.recover(p.A, p.Y, 1, callback=records.append)
    first_trial = [record.is_trial for record in result.history].index(True)
    assert len(records) == result.n_iter
    assert (np.diff([record.bytes_sent for record in records]) > 0).all()
    with pytest.warns(lr.ConvergenceWarning, match="checks on the fit did not end"):
        limited = lr.recover(p.A, p.Y, 1, max_iter=first_trial + 1)
    assert (limited.status, limited.n_iter) == (lr.Status.MAX_ITER, first_trial + 1)
    assert p.error(limited.X) < 0.01


@pytest.mark.parametrize(
    ("noise", "options", "status", "reason"),
    [
        (0, {}, lr.Status.EXACT, "is within 1e-10"),
        (0, {"tol": 0, "max_iter": 100}, lr.Status.EXACT, "is within"),
        (0.05, {}, lr.Status.NOISE_FLOOR, "of its variance"),
        (0, {"rank": 1}, lr.Status.RANK_TOO_LOW, "rank 2 is more probable"),
        (0, {"max_iter": 2}, lr.Status.MAX_ITER, "max_iter=2"),
        (0, {"callback": lambda record: True}, lr.Status.STOPPED, "in round 1"),
    ],
)
def test_the_status_reason_names_the_test_that_decided(noise, options, status, reason):
    p = lr.make_problem(40, 60, 2, 60, noise=noise)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)
        result = lr.recover(p.A, p.Y, **options)
    assert result.status is status
    assert reason in result.status_reason
