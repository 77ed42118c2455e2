"""Matrix completion, as a user calls it."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.io
from mpi_launch import mpiexec
from scipy import sparse

import fastlrmr as lr
from fastlrmr._cli import main
from fastlrmr._data.entries import load_entries
from fastlrmr._models.completion.model import CompletionModel
from fastlrmr._node.entries import EntryNodes
from fastlrmr._pipeline import run_server
from fastlrmr._pipeline.entries import add_own_entries
from fastlrmr._solver.options import Options

GROSS = ["reverse_gradient", "ones", "alternating", "orthogonal", "gaussian", "nan", "inf"]


def problem(n=120, q=150, rank=3, seen=0.3, kappa=1, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, rank)) * np.geomspace(1, 1 / kappa, rank) @ rng.normal(size=(rank, q))
    return X, np.where(rng.random(X.shape) < seen, X + noise * rng.normal(size=X.shape), np.nan)


def convert_to_sparse(M):
    rows, columns = np.nonzero(M == M)
    return sparse.coo_array((M[rows, columns], (rows, columns)), M.shape)


def error(result, X):
    """Outside the rows and the columns that the result lists."""
    miss = np.delete(result.X - X, result.undetermined_rows, 0)
    return np.linalg.norm(np.delete(miss, result.undetermined_columns, 1)) / np.linalg.norm(X)


def run_without_warnings(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)
        return lr.complete(*arguments, **options)


@pytest.mark.parametrize("rank", [3, 5, "auto"])
@pytest.mark.parametrize(("kappa", "scale"), [(1, 1), (10, 1e-150), (1000, 1e150)])
def test_exact_entries_give_the_matrix(kappa, scale, rank):
    X, M = problem(kappa=kappa)
    result = lr.complete(M * scale, rank)
    assert (result.status, result.rank) == (lr.Status.EXACT, 3 if rank == "auto" else rank)
    np.testing.assert_allclose(result.X / scale, X, atol=1e-7)
    np.testing.assert_allclose(result.U.T @ result.U, np.eye(result.rank), atol=1e-12)


def test_the_rank_grows_beyond_the_first():
    X, M = problem(rank=13, seen=0.6)
    assert error(result := lr.complete(M), X) < 1e-8
    assert result.rank == 13


def test_noise_is_measured_and_too_low_a_rank_is_reported():
    X, M = problem(noise=0.1)
    result = lr.complete(M)
    assert (result.status, result.rank) == (lr.Status.NOISE_FLOOR, 3)
    assert result.prior.noise == pytest.approx(0.1, rel=0.05)
    assert (result.X - X).std() < 0.05
    assert lr.complete(M, 2).status is lr.Status.RANK_TOO_LOW


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame,
        lambda M: pd.DataFrame(M).astype("Float64"),
        lambda M: np.ma.array(np.nan_to_num(M, nan=7), mask=np.isnan(M)),
        np.ndarray.tolist,
        convert_to_sparse,
        lambda M: sparse.csr_matrix(convert_to_sparse(M)),
        lambda M: convert_to_sparse(M).tocsc(),
    ],
)
def test_every_form_gives_the_same_result_and_a_stored_zero_counts(form):
    M = problem()[1]
    M[0] *= 0
    np.testing.assert_array_equal(lr.complete(form(M), 3).X, lr.complete(M, 3).X)


@pytest.mark.parametrize(
    ("M", "options", "message"),
    [
        (sparse.coo_array(([1, 2, -2], ([0, 1, 1], [0, 2, 2]))), {}, r"M\[1, 2\] is given more"),
        (sparse.csr_array(([1, 2], [1, 1], [0, 2])), {}, r"M\[0, 1\] is given more"),
        ([[1, np.inf], [1, 1]], {}, r"M\[0, 1\] is inf"),
        (np.full((2, 2), np.nan), {}, "no observed entries"),
        (np.ones(3), {}, "must be a matrix"),
        (1j * np.ones((2, 2)), {}, "must be real"),
        (sparse.coo_array(1j * np.ones((2, 2))), {}, "must be real"),
        (pd.DataFrame([[1j, np.nan], [1, 2]]), {}, "must be real"),
        (np.ma.masked_equal([[1j, 0], [1, 2]], 0), {}, "must be real"),
        (sparse.eye_array(3), {}, "pads its entries"),
        (np.ones((2, 3)), {"rank": 3}, "at most min"),
        ([[1, np.nan], [1, np.nan]], {"nodes": [1, 1]}, "node 1 has no observed"),
        (problem()[1], {"nodes": 5, "aggregator": "coordinate_median"}, "weighs whole nodes"),
        (problem()[1], {"aggregator": "trimmed_mean"}, "weighs whole nodes"),
    ],
)
def test_bad_input_is_named(M, options, message):
    with pytest.raises(ValueError, match=message):
        lr.complete(M, **options)


@pytest.mark.parametrize("value", [0, 4])
def test_a_constant_matrix(value):
    result = run_without_warnings(problem()[1] * 0 + value)
    np.testing.assert_allclose(result.X, value, atol=1e-8)


def test_lines_with_few_entries_are_listed_and_come_from_the_prior():
    X, M = problem(rank=2)
    M += 10
    M[3] = np.nan
    M[4, 1:] = np.nan
    M[:, 7] = np.nan
    M[1:, 8] = np.nan
    with pytest.warns(lr.ConvergenceWarning, match=r"rows \[3, 4\] and columns \[7, 8\]"):
        result = lr.complete(M)
    assert error(result, X + 10) < 1e-8
    np.testing.assert_allclose(result.X[3], result.X.mean(axis=0), atol=0.05)
    np.testing.assert_allclose(result.X[:, 7], result.X.mean(axis=1), atol=0.05)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_block_that_nothing_links_to_the_rest_is_listed(noise):
    M = problem(seen=0.7, noise=noise)[1]
    M[:20, 25:] = M[20:, :25] = np.nan
    result = run_without_warnings(M, 3)
    assert set(result.undetermined_rows) >= set(range(20))
    assert set(result.undetermined_columns) >= set(range(25))


@pytest.mark.parametrize("rank", [3, "auto"])
@pytest.mark.parametrize("seen", [0.04, 0.06, 0.08, 0.12])
def test_too_few_entries_never_converge_wrongly(seen, rank):
    X, M = problem(seen=seen)
    result = run_without_warnings(M, rank, max_iter=150)
    assert not result.converged or error(result, X) < 1e-7
    assert result.converged or seen < 0.1  # the last case has just enough


@pytest.mark.parametrize("attack", lr.attacks.ATTACKS)
def test_an_attack_ends_right_or_flagged_and_a_gross_one_right(attack):
    X, M = problem(n=60, q=300, rank=2)
    result = run_without_warnings(
        M, 2, nodes=10, adversary=lr.Adversary(attack, [0, 4, 9]), max_iter=60
    )
    assert not result.converged or error(result, X) < 1e-8
    if attack in [*GROSS, "promote"]:
        assert result.converged
        np.testing.assert_allclose(result.X, X, atol=1e-7)


def test_a_promoted_row_hardly_moves_even_if_whole_nodes_are_not_filtered():
    X, M = problem(q=300, noise=0.1)
    byzantine = lr.Adversary(lr.attacks.Promote(row=5, size=100), [0, 1, 2])
    result = run_without_warnings(
        M, 3, nodes=10, adversary=byzantine, aggregator="mean", max_iter=40
    )
    assert (result.X - X)[5].std() < 0.05


@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_fit_can_be_resumed(noise):
    M = problem(noise=noise)[1]
    first = lr.complete(M)
    second = lr.complete(M, init=first.U)
    assert (second.status, second.rank) == (first.status, 3)
    assert (second.X - first.X).std() < 1e-8 + noise / 10


def test_a_solve_that_is_cut_short_says_so():
    M = problem()[1]
    majority = lr.Adversary("nan", [0, 1])
    assert run_without_warnings(M, max_iter=0).status is lr.Status.MAX_ITER
    assert lr.complete(M, callback=lambda record: record.index == 2).n_iter == 2
    assert run_without_warnings(M, nodes=3, adversary=majority).status is lr.Status.TOO_FEW_NODES


def test_single_precision_entries_are_fitted_to_their_precision():
    X, M = problem()
    result = lr.complete(M.astype(np.float32))
    assert (result.status, result.rank) == (lr.Status.EXACT, 3)
    assert error(result, X) < 1e-5


@pytest.mark.parametrize("options", [{"aggregator": "geometric_median"}, {"groups": 5}])
def test_other_rules_weigh_the_nodes(options):
    X, M = problem(n=60, q=300, rank=2)
    result = lr.complete(M, nodes=10, adversary=lr.Adversary("gaussian", [0]), **options)
    assert error(result, X) < 1e-8


def test_absent_nodes_are_waited_for():
    X, M = problem(seen=0.5)
    assert error(lr.complete(M, nodes=5, participation=0.5), X) < 1e-8


def test_memory_follows_the_entries():
    rng = np.random.default_rng(0)
    n = 10_000
    rows, columns = np.divmod(np.unique(rng.integers(n * n, size=30 * n)), n)
    u, v = 1 + rng.random((2, n))
    M = sparse.coo_array((u[rows] * v[columns], (rows, columns)), (n, n))
    lr.complete(problem()[1])  # loads the kernels
    tracemalloc.start()
    predicted = lr.complete(M, 1).predict(columns, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * M.nnz
    np.testing.assert_allclose(predicted, u[columns] * v[rows], rtol=1e-7)


def test_predict_broadcasts_and_refuses_what_is_no_position():
    result = lr.complete(problem()[1])
    np.testing.assert_allclose(result.predict([[1], [2]], [3, 4]), result.X[1:3, 3:5])
    assert result.predict([], []).shape == (0,)
    for rows, message in [(-1, "from 0 to 119"), (120, "from 0 to 119"), (0.5, "integer")]:
        with pytest.raises(ValueError, match=message):
            result.predict(rows, 0)


def test_the_result_does_not_depend_on_the_threads():
    M = problem(n=400, q=400)[1]
    np.testing.assert_array_equal(lr.complete(M, n_threads=1).X, lr.complete(M).X)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("in.npz", lambda path, M: np.savez(path, M=M)),
        ("in.npz", lambda path, M: sparse.save_npz(path, convert_to_sparse(M))),
        ("in.mat", lambda path, M: scipy.io.savemat(path, {"M": convert_to_sparse(M)})),
    ],
)
def test_the_command(name, write, tmp_path):
    X, M = problem()
    write(tmp_path / name, M)
    assert main(["complete", str(tmp_path / name), "-o", str(tmp_path / "out.npz")]) == 0
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_allclose(saved["U"] @ saved["B"], X, atol=1e-7)


def test_the_command_refuses_magnitudes(capsys):
    with pytest.raises(SystemExit):
        main(["complete", "in.npz", "-o", "out.npz", "--magnitudes"])
    assert "--magnitudes" in capsys.readouterr().err


def test_the_command_on_ranks_agrees_with_one_process(tmp_path):
    M = problem(seen=0.5)[1]
    expected = np.hsplit(lr.complete(M, nodes=3).X, 3)
    for rank, own in enumerate(np.hsplit(M, 3)):
        np.savez(tmp_path / f"in{rank}.npz", M=own)
    command = "-m", "fastlrmr", "complete", "in{rank}.npz", "-o", "out{rank}.npz", "--mpi"
    job = mpiexec(3, *command, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    for rank, own in enumerate(expected):
        with np.load(tmp_path / f"out{rank}.npz") as saved:
            np.testing.assert_allclose(saved["U"] @ saved["B"], own, atol=1e-12)


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("m", [12, 25])
def test_a_direction_caught_on_one_row_does_not_pass_for_too_low_a_rank(m, noise):
    for seed in range(3):
        p = lr.make_problem(1000, 1000, 1, m, noise=noise, seed=seed, completion=True)
        result = lr.complete(p.M, 1, seed=seed)
        assert result.converged
        assert p.error(result) < max(noise, 1e-8)


@pytest.mark.parametrize(
    ("seen", "seed_count", "failure_counts"), [(0.03, 12, range(12)), (0.02, 4, range(1, 5))]
)
def test_a_local_minimum_at_the_true_rank_is_solved_or_named_in_a_warning(
    seen, seed_count, failure_counts
):
    reasons = []
    for seed in range(seed_count):
        M = problem(n=150, q=200, rank=1, seen=seen, noise=0.01, seed=seed)[1]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = lr.complete(M, 1, seed=seed)
        if result.residual > 0.02:  # twice the noise
            assert result.status is lr.Status.UNCONFIRMED
            reasons.append(str(caught[0].message))
    assert len(reasons) in failure_counts
    assert all("local minimum" in reason for reason in reasons)


@pytest.mark.parametrize(("attack", "kappa", "seed"), [("false_floor", 10, 3), ("cancel", 100, 5)])
def test_a_weak_direction_that_an_attack_suppresses_does_not_pass_for_noise(attack, kappa, seed):
    X, M = problem(n=60, q=300, rank=2, kappa=kappa, seed=seed)
    result = run_without_warnings(
        M, 2, nodes=10, adversary=lr.Adversary(attack, [0, 4, 9]), max_iter=100
    )
    assert not result.converged or error(result, X) < 1e-8


def test_a_tall_matrix_gets_no_direction_of_noise():
    for seed in range(6):
        M = problem(n=400, q=20, rank=2, seen=0.7, noise=0.3, seed=seed)[1]
        assert lr.complete(M).rank == 2


def test_the_checks_on_a_fit_are_rounds_like_any_other():
    records = []
    result = lr.complete(problem(noise=0.1)[1], 3, callback=records.append)
    assert len(records) == result.n_iter > sum(not record.is_trial for record in records)
    assert (
        lr.Status.MAX_ITER
        is run_without_warnings(problem(noise=0.1)[1], 3, max_iter=len(records) - 1).status
    )


@pytest.mark.parametrize(("noise", "rank"), [(0, 3), (0, 5), (0.1, "auto")])
def test_nodes_that_missed_the_last_request_fit_their_columns(noise, rank):
    M = problem(noise=noise)[1]
    M[1:, 8] = np.nan
    nodes, late_nodes = (EntryNodes(load_entries(M), 1, 1) for _ in range(2))
    server_result = run_server(nodes, Options(rank), None, 1, CompletionModel)
    expected, result = (add_own_entries(server_result, own) for own in (nodes, late_nodes))
    assert result.undetermined_columns == expected.undetermined_columns == [8]
    assert error(result, expected.X) < 1e-8 + noise / 50
