import pickle

import numpy as np
import pytest
from oracles import error, measure

import fastlrmr as lr

P = lr.make_problem(n=40, q=50, rank=2, m=36, seed=3)
EVERY_WAY = pytest.mark.parametrize(
    "options",
    [{}, {"nodes": 3}, {"nodes": 3, "split": "columns"}, {"nodes": 3, "method": "altgdmin"}],
    ids=str,
)


@EVERY_WAY
def test_zero_measurements_give_zero_columns(options):
    Y = P.Y.copy()
    Y[:, 7] = 0
    X = lr.recover(P.A, Y, 2, **options).X
    assert not X[:, 7].any()
    assert error(np.delete(X, 7, 1), np.delete(P.X, 7, 1)) < 1e-8
    for rank in (2, "auto"):
        nothing = lr.recover(P.A, 0 * Y, rank, **options)
        assert nothing.converged
        assert not nothing.X.any()
        assert nothing.suspects == nothing.undetermined_columns == []


@EVERY_WAY
def test_a_column_with_a_deficient_matrix_is_named(options):
    A = P.A.copy()
    A[4], A[9] = 0, np.outer(A[9, :, 0], A[9, 0])
    with pytest.warns(lr.ConvergenceWarning, match=r"columns \[4, 9\]"):
        result = lr.recover(A, measure(A, P.X), 2, **options)
    assert result.undetermined_columns == [4, 9]
    assert result.suspects == []
    assert error(np.delete(result.X, [4, 9], 1), np.delete(P.X, [4, 9], 1)) < 1e-8


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_a_column_with_a_direction_of_its_own_is_named(split):
    p = lr.make_problem(n=120, q=150, rank=2, m=60)
    X = p.X.copy()
    X[:, 11] = np.random.default_rng(0).standard_normal(120)
    with pytest.warns(lr.ConvergenceWarning, match="do not determine"):
        result = lr.recover(p.A, measure(p.A, X), 3, split=split)
    assert result.undetermined_columns == [11]
    assert error(np.delete(result.X, 11, 1), np.delete(X, 11, 1)) < 1e-8


@EVERY_WAY
def test_a_start_that_is_the_result_stops_at_once(options):
    result = lr.recover(P.A, P.Y, init=3 * P.U, **options)
    assert (result.n_iter, result.status) == (1, lr.Status.EXACT)
    assert result.passes <= 4  # with the test of the rows, and the rounds that learn the prior


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "form",
    [
        read_only,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda a: a.repeat(2, axis=0)[::2],
        lambda a: a.repeat(2, axis=1)[:, ::2],
        lambda a: a.repeat(2, axis=-1)[..., ::2],
        lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
        lambda a: a.astype(">f8"),
    ],
)
def test_the_form_of_the_arrays_does_not_matter(form):
    A = form(P.A)
    Y = form(P.Y)
    assert error(lr.recover(A, Y, 2, nodes=3).X, lr.recover(P.A, P.Y, 2, nodes=3).X) < 1e-13
    assert np.array_equal(A, P.A)
    assert np.array_equal(Y, P.Y)


def test_integers_and_mixed_precisions():
    A = np.round(3 * P.A).astype(int)
    X = np.round(9 * P.U) @ np.round(3 * P.B)
    Y = measure(A, X).astype(int)
    assert error(lr.recover(A, Y, 2).X, X) < 1e-9
    assert error(lr.recover(A.astype(np.float32), Y.astype(float), 2).X, X) < 1e-9
    assert P.error(lr.recover(P.A, P.Y.astype(np.float32), 2).X) < 1e-5
    assert P.error(lr.recover(P.A.astype(np.float32), P.Y).X) < 1e-6


@EVERY_WAY
@pytest.mark.parametrize("a", [1e-100, 1, 1e100])
@pytest.mark.parametrize("y", [1e-100, 1e100])
def test_scale_carries_through(a, y, options):
    result = lr.recover(a * P.A, y * P.Y, 2, **options)
    assert P.error(result.X * (a / y)) < 1e-9
    assert result.suspects == result.undetermined_columns == []


@EVERY_WAY
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_entry_that_is_not_finite_is_located(value, options):
    for position in [(0, 0, 0), (31, 20, 39), (49, 35, 7)]:
        A = P.A.copy()
        A[position] = value
        with pytest.raises(ValueError, match=rf"A\[{str(position)[1:-1]}\] is {value}"):
            lr.recover(A, P.Y, 2, **options)
    Y = P.Y.copy()
    Y[5, 44] = value
    with pytest.raises(ValueError, match=rf"Y\[5, 44\] is {value}"):
        lr.recover(P.A, Y, 2, **options)


@pytest.mark.parametrize(
    ("A", "Y", "message"),
    [
        (P.A, P.Y.T, r"should be \(36, 50\).*pass Y\.T"),
        (P.A.transpose(1, 2, 0), P.Y, r"A\.transpose\(2, 0, 1\)"),
        (P.A[0], P.Y, r"shape \(q, m, n\)"),
        (P.A[:0], P.Y[:, :0], "empty"),
        (P.A, None, "Y is missing"),
        (P.A, P.Y.astype(str), "must hold numbers"),
        (P.A, np.ma.masked_greater(P.Y, 1), "masked"),
        ([P.A[0], P.A[1, :, :9]], list(P.Y.T[:2]), "one n for all"),
        ([P.A[0], P.A[1, :9]], [P.Y[:, 0], P.Y[:8, 1]], r"Y\[1\] should be \(9,\)"),
        ([(P.A, P.Y), (P.A[:9], P.Y[:, :9])], None, "split='columns'"),
    ],
)
def test_malformed_data_is_refused(A, Y, message):
    with pytest.raises(ValueError, match=message):
        lr.recover(A, Y, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "at least 1"),
        ({"rank": 2.0}, "integer"),
        ({"rank": 41}, r"at most min\(n, q\) = 40"),
        ({"rank": 3, "nodes": 12, "method": "altgdmin"}, "needs at least 4"),
        ({"nodes": 0}, "from 1 to the 36 rows"),
        ({"nodes": [10, 10]}, "add up to 20"),
        ({"nodes": 2.5}, "a count or a list"),
        ({"split": "diagonal"}, "'rows', 'columns'"),
        ({"method": "magic"}, "'auto', 'altgdmin'"),
        ({"aggregator": "vote"}, "krum"),
        ({"aggregator": lambda points: points}, "aggregator must map"),
        ({"groups": 2}, "from 1 to 1"),
        ({"init": np.ones((40, 2))}, "independent"),
        ({"rank": 3, "init": P.U}, r"init must be \(40, 3\)"),
        ({"rank": 2, "sample_splitting": 9}, "needs 57 rows"),
        ({"tol": -1}, "tol"),
        ({"n_threads": 0}, "n_threads"),
        ({"adversary": "alie"}, "Adversary"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lr.recover(P.A, P.Y, **options)


def test_too_few_measurements_are_refused_with_the_number_needed():
    with pytest.raises(ValueError, match="m >= 7"):
        lr.recover(P.A[:, :6], P.Y[:6], 4, method="altgdmin")
    with pytest.raises(ValueError, match="m >= 4"):
        lr.recover(P.A[:, :3], P.Y[:3], 4)


@pytest.mark.parametrize(
    ("n", "q", "rank", "m"), [(1, 1, 1, 2), (3, 1, 1, 9), (1, 9, 1, 3), (3, 9, 3, 8)]
)
def test_tiny_and_full_rank_problems(n, q, rank, m):
    p = lr.make_problem(n, q, rank, m)
    assert p.error(lr.recover(p.A, p.Y).X) < 1e-8


def test_the_result_is_frozen_readable_and_pickles():
    result = lr.recover(P.A, P.Y, 2, nodes=3)
    assert "status=EXACT" in repr(result)
    np.testing.assert_allclose(result.U.T @ result.U, np.eye(2), atol=1e-14)
    assert [record.index for record in result.history] == list(range(1, result.n_iter + 1))
    assert all(record.weights.sum() == pytest.approx(1) for record in result.history)
    with pytest.raises(AttributeError):
        result.U = None
    copy = pickle.loads(pickle.dumps(result))
    assert np.array_equal(copy.X, result.X)
    assert copy.status is result.status


def test_a_callback_can_stop_the_solve_without_a_warning():
    result = lr.recover(P.A, P.Y, 2, callback=lambda record: record.index == 3)
    assert (result.n_iter, result.status, result.converged) == (3, lr.Status.STOPPED, False)


def test_nothing_is_printed_unless_asked(capfd):
    lr.recover(P.A, P.Y, 2)
    assert capfd.readouterr() == ("", "")
    lr.recover(P.A, P.Y, 2, progress=True)
    assert "residual" in capfd.readouterr().err


def test_make_problem_has_the_noise_and_the_condition_asked_for():
    p = lr.make_problem(n=30, q=200, rank=4, m=50, noise=0.1, condition=20)
    values = np.linalg.svd(p.X, compute_uv=False)
    assert values[0] / values[3] == pytest.approx(20)
    assert error(p.Y, measure(p.A, p.X)) == pytest.approx(0.1, rel=0.05)
