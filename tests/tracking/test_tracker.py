"""`SubspaceTracker` on streams that drift, jump, change rank and are attacked."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from benchmarks.streams import Batch, generate_batches
from scipy.sparse import csr_array

import fastlrmr as lr

SIZES = {"n": 30, "rank": 2, "m": 30, "q": 20}


def create_batches(count, **options):
    return list(generate_batches(count, **SIZES | options))


def fit_batches(batches, **options):
    """Return the tracker, and each batch's result and error."""
    tracker = lr.SubspaceTracker(**options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)
        results = [tracker.fit_batch(batch.A, batch.Y) for batch in batches]
    errors = [batch.measure_error(result.X) for batch, result in zip(batches, results, strict=True)]
    return tracker, results, np.array(errors)


def compute_rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def measure_refit_error(batches, index, window):
    recent = batches[index + 1 - window : index + 1]
    A = np.concatenate([batch.A for batch in recent])
    result = lr.recover(A, np.hstack([batch.Y for batch in recent]), SIZES["rank"])
    return recent[-1].measure_error(result.X[:, -SIZES["q"] :])


def transform_features(batches, transform):
    for batch in batches:
        A = batch.A @ transform
        noise = batch.Y - np.einsum("kmn,nk->mk", batch.A, batch.X)
        yield Batch(A, np.einsum("kmn,nk->mk", A, batch.X) + noise, batch.X)


@pytest.mark.parametrize(("drift", "windows"), [(0.002, (6, 12)), (0.015, (1, 2, 3))])
def test_one_round_is_as_accurate_as_the_best_window(drift, windows):
    batches = create_batches(32, drift=drift)
    tracker, results, errors = fit_batches(batches)
    best_error = min(
        compute_rms([measure_refit_error(batches, index, window) for index in range(16, 32)])
        for window in windows
    )
    assert compute_rms(errors[16:]) < 1.1 * best_error
    assert np.median([result.n_iter for result in results]) == 1
    assert all(result.converged for result in results)
    assert tracker.change_points == []


def test_the_memory_length_follows_the_drift():
    assert np.isnan(lr.SubspaceTracker().memory_length)
    assert fit_batches(create_batches(60))[0].memory_length > 30
    assert fit_batches(create_batches(30, drift=0.015))[0].memory_length < 4


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_a_jump_is_reported_and_recovered_from_at_once(dtype):
    tracker, results, errors = fit_batches(create_batches(12, jumps=[5, 6], dtype=dtype))
    assert tracker.change_points == [5, 6]
    assert errors.max() < 0.04
    assert results[-1].X.dtype == dtype


@pytest.mark.parametrize("drift", [0, 0.01])
def test_noiseless_batches_are_exact(drift):
    tracker, _, errors = fit_batches(create_batches(6, noise=0, drift=drift))
    assert errors.max() < 1e-8
    assert tracker.change_points == []


def test_the_rank_grows_and_shrinks():
    batches = create_batches(34, rank=lambda index: 3 if 8 <= index < 16 else 2)
    tracker, results, errors = fit_batches(batches)
    assert [results[index].rank for index in (7, 8, 15, 33)] == [2, 3, 3, 2]
    assert tracker.change_points == [8]
    assert errors.max() < 0.04


def test_a_direction_too_weak_for_one_batch_is_found():
    strong = create_batches(30, seed=0)
    weak = create_batches(30, rank=1, seed=1)
    batches = [
        Batch(
            batch.A,
            batch.Y + 0.022 * np.einsum("kmn,nk->mk", batch.A, other.X),
            batch.X + 0.022 * other.X,
        )
        for batch, other in zip(strong, weak, strict=True)
    ]
    tracker, results, _ = fit_batches(batches)
    assert (results[0].rank, results[-1].rank, tracker.change_points) == (2, 3, [])


def test_a_given_rank_is_the_rank_of_every_result():
    batches = create_batches(6)
    assert {result.rank for result in fit_batches(batches, rank=4)[1]} == {4}
    assert fit_batches(batches, rank=1)[1][-1].status is lr.Status.RANK_TOO_LOW


def test_noise_outliers_scale_and_zeros_are_no_jumps():
    batches = create_batches(16, noise=lambda index: 0.5 if index == 4 else 0.05)
    batches[6].Y[::15] += 100
    for index, factor in (8, 1e5), (9, 1e5), (10, 1e-5), (2, 4), (15, 0.2), (0, 0), (13, 0):
        batches[index] = Batch(
            batches[index].A, factor * batches[index].Y, factor * batches[index].X
        )
    tracker = lr.SubspaceTracker()
    for index, batch in enumerate(batches):
        error = np.linalg.norm(tracker.fit_batch(batch.A, batch.Y).X - batch.X)
        assert error <= (0.2 if index == 4 else 0.04) * np.linalg.norm(batch.X)
    assert tracker.change_points == []


@pytest.mark.parametrize(("q", "count"), [(1, 200), (4, 70)])
def test_small_batches_are_unconfirmed_until_they_add_up(q, count):
    batches = create_batches(2 * count, n=20, m=12, q=q, jumps=[count])
    with pytest.warns(lr.ConvergenceWarning, match="batches so far"):
        lr.SubspaceTracker().fit_batch(batches[0].A, batches[0].Y)
    tracker, results, errors = fit_batches(batches)
    is_converged = np.array([result.converged for result in results])
    assert is_converged[[count - 1, -1]].all()
    assert compute_rms(errors[is_converged]) < 0.08
    assert tracker.change_points == [count]


def test_correlated_features_are_whitened_or_reported():
    indices = np.arange(SIZES["n"])
    transform = np.linalg.cholesky(0.9 ** abs(indices[:, None] - indices)).T
    _, results, errors = fit_batches(list(transform_features(create_batches(20), transform)))
    assert results[-1].converged
    assert errors[-1] < errors[0] / 2
    batches = list(transform_features(create_batches(60, q=2), transform))
    _, results, errors = fit_batches(batches)
    assert "correlated" in results[-1].status_reason
    assert not any(result.converged for result in results)


def test_an_unmeasured_feature_is_listed():
    batches = transform_features(create_batches(3), np.diag(np.arange(SIZES["n"]) != 3))
    assert fit_batches(list(batches))[1][-1].undetermined_rows == [3]


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("attack", ["reverse_gradient", "alie", "cancel", "false_floor", "nan"])
def test_byzantine_nodes_neither_raise_nor_hide_a_change(split, attack):
    batches = create_batches(20, m=40, q=40, drift=0.015, jumps=[14])
    adversary = lr.Adversary(attack, [0, 4, 7])
    tracker, _, errors = fit_batches(batches, nodes=10, split=split, adversary=adversary)
    assert tracker.change_points == [14]
    assert errors.max() < 0.04  # a frozen U would be 0.055 off by the jump


def test_every_input_form_gives_one_result():
    batches = create_batches(3)
    expected = fit_batches(batches, nodes=2)[1][-1].X
    forms = [
        lambda A, Y: (list(A), list(Y.T)),
        lambda A, Y: ([csr_array(matrix) for matrix in A], Y),
        lambda A, Y: ([(A[:, :15], Y[:15]), (A[:, 15:], Y[15:])],),
    ]
    for convert in forms:
        tracker = lr.SubspaceTracker(nodes=2)
        results = [tracker.fit_batch(*convert(batch.A, batch.Y)) for batch in batches]
        np.testing.assert_allclose(results[-1].X, expected, atol=1e-8)


def test_operators_and_ragged_batches_of_any_size():
    problem = lr.make_problem(n=30, q=60, rank=2, m=30, store=False)
    tracker = lr.SubspaceTracker()
    tracker.fit_batch(problem.A[:40], problem.Y[:, :40])
    result = tracker.fit_batch(problem.A[40:], problem.Y[:, 40:])
    np.testing.assert_allclose(result.X, problem.X[:, 40:], atol=1e-7)
    A = [np.random.default_rng(m).standard_normal((m, 30)) for m in (5, 9)]
    result = tracker.fit_batch(A, [A[k] @ problem.X[:, k] for k in range(2)])
    np.testing.assert_allclose(result.X, problem.X[:, :2], atol=1e-7)


def test_a_pickle_is_bounded_and_resumes_exactly():
    batches = create_batches(41)
    early_size = len(pickle.dumps(fit_batches(batches[:3])[0]))
    tracker = fit_batches(batches[:-1])[0]
    stored = pickle.dumps(tracker)
    assert len(stored) < 1.05 * early_size
    A, Y, _ = batches[-1]
    np.testing.assert_array_equal(pickle.loads(stored).fit_batch(A, Y).X, tracker.fit_batch(A, Y).X)


def test_a_failed_batch_changes_nothing():
    batches = create_batches(4)
    tracker = fit_batches(batches[:3])[0]
    stored = pickle.dumps(tracker)
    A, Y, _ = batches[3]
    invalid_matrices = A.copy()
    invalid_matrices[7, 3, 2] = np.nan
    for arguments, message in [
        ((invalid_matrices, Y), "finite"),
        ((A, Y * np.inf), "finite"),
        ((A[..., 1:], Y), "earlier batches have n = 30"),
        ((A, 1j * Y), "first was real"),
    ]:
        with pytest.raises(ValueError, match=message):
            tracker.fit_batch(*arguments)
    with pytest.raises(lr.ConvergenceWarning):  # warnings are errors here
        tracker.fit_batch(A[:2], create_batches(1, seed=1)[0].Y[:, :2])
    assert pickle.dumps(tracker) == stored


def test_a_majority_of_invalid_replies_is_reported():
    A, Y, _ = create_batches(1)[0]
    tracker = lr.SubspaceTracker(nodes=3, adversary=lr.Adversary("nan", [0, 1]))
    with pytest.warns(lr.ConvergenceWarning):
        assert tracker.fit_batch(A, Y).status is lr.Status.TOO_FEW_NODES
    assert np.isnan(tracker.memory_length)


def test_features_in_another_order_are_refused():
    A, Y, _ = create_batches(1)[0]
    labels = [f"feature_{index}" for index in range(SIZES["n"])]
    tracker = lr.SubspaceTracker()
    tracker.fit_batch([pd.DataFrame(matrix, columns=labels) for matrix in A], Y)
    with pytest.raises(ValueError, match="earlier batches"):
        tracker.fit_batch([pd.DataFrame(matrix, columns=labels[::-1]) for matrix in A], Y)


@pytest.mark.parametrize(
    "options", [{"rank": 0}, {"split": "both"}, {"aggregator": "best"}, {"adversary": "nan"}]
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ValueError, match=r"rank|split|aggregator|adversary"):
        lr.SubspaceTracker(**options)
