"""fastlrmr.mpi, in real jobs. The cases are in mpi_cases.py, and share one launch."""

import pickle

import mpi_cases
import numpy as np
import pytest
from mpi_cases import RANKS, TWINS, problem, share, solver_options
from mpi_launch import mpiexec

import fastlrmr as lr

EVERYONE = range(RANKS)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Return a function from a case's name to each rank's value and each rank's warnings."""
    folder = tmp_path_factory.mktemp("mpi")
    p = problem()
    lr.recover(p.A, p.Y, 3)  # compiles once, instead of on every rank
    job = mpiexec(RANKS, mpi_cases.__file__, folder, cwd=folder)
    assert job.returncode == 0, job.stderr
    ranks = [pickle.loads((folder / f"{me}.pickle").read_bytes()) for me in EVERYONE]
    return lambda name: zip(*(rank[name] for rank in ranks), strict=True)


def assert_recovered(results, suspects, split="rows", ranks=EVERYONE):
    X = problem().X
    for me in ranks:
        assert results[me].status is lr.Status.EXACT
        assert results[me].suspects == suspects
        expected = X if split == "rows" else X[:, share(me)]
        np.testing.assert_allclose(results[me].X, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", TWINS)
def test_every_rank_gets_the_answer_of_one_process(outcomes, name):
    options = {"nodes": [20] * RANKS} | TWINS[name]
    p = problem(**options)
    expected = lr.recover(p.A, p.Y, **solver_options(**options))
    results, warned = outcomes(name)
    assert not any(warned)
    for me, result in enumerate(results):
        mine = share(me, options["nodes"]) if "split" in options else slice(None)
        assert np.linalg.norm(result.X - expected.X[:, mine]) <= 1e-10 * np.linalg.norm(p.X)
        for field in ("status", "suspects", "n_iter", "passes", "undetermined_columns"):
            assert getattr(result, field) == getattr(expected, field)
        assert result.status_reason == expected.status_reason
        for record, twin in zip(result.history, expected.history, strict=True):
            assert (record.index, record.dropped, record.U) == (twin.index, twin.dropped, None)
            assert record.residual == pytest.approx(twin.residual, abs=1e-10)


def test_ranks_that_draw_their_own_parts_get_the_bits_of_stored_ones(outcomes):
    for drawn, stored in zip(*(next(outcomes(name)) for name in ("drawn", "rows")), strict=True):
        assert np.array_equal(drawn.X, stored.X)


def test_equal_labels_are_accepted_and_stored(outcomes):
    results, _ = outcomes("equal labels")
    assert_recovered(results, [])
    assert all(result.feature_labels == list(range(40)) for result in results)


def test_single_precision_stays_single(outcomes):
    results, _ = outcomes("single precision")
    for result in results:
        assert result.X.dtype == np.float32
        assert problem(np.float32).error(result.X) < 1e-4


def test_every_rank_is_warned_of_no_convergence(outcomes):
    results, warned = outcomes("round limit")
    assert {result.status for result in results} == {lr.Status.MAX_ITER}
    assert [type(warning) for (warning,) in warned] == [lr.ConvergenceWarning] * RANKS


@pytest.mark.parametrize(
    ("name", "faulty", "reason"),
    [
        ("nan in A", 2, "A[7, 3, 5] is nan"),
        ("nan in Y", 2, "Y[3, 7] is nan"),
        ("nan in the server's A", 0, "A[7, 3, 5] is nan"),
        ("nan in the server's Y", 0, "Y[3, 7] is nan"),
        ("exception", 2, "OSError: the disk is gone"),
        ("exception in the server's node", 0, "OSError: the disk is gone"),
        ("claims nan", 2, "left out"),
        ("claims a negative size", 2, "left out"),
    ],
)
def test_a_faulty_rank_is_byzantine_and_is_told_why(outcomes, name, faulty, reason):
    results, warned = outcomes(name)
    assert_recovered(results, [faulty])
    assert [len(warnings) for warnings in warned] == [me == faulty for me in EVERYONE]
    assert reason in str(warned[faulty][0])


def test_a_poisoned_column_shard_loses_only_its_own_columns(outcomes):
    results, _ = outcomes("nan in a column shard")
    assert_recovered(results, [2], "columns", ranks=[0, 1, 3, 4])
    assert results[2].B.shape == (3, 20)
    assert np.isnan(results[2].B).all()
    assert results[2].undetermined_columns == list(range(20))


@pytest.mark.parametrize(
    ("name", "suspects", "split"),
    [
        ("short reply", [2], "rows"),
        ("long reply", [2], "rows"),
        ("claims endless rows", [], "rows"),
        ("claims endless rows and lies", [3], "rows"),
        ("claims endless columns", [], "columns"),
        ("claims many rows and lies", [3], "rows"),
        ("absent until the end", [], "rows"),
        ("participation", [], "columns"),
        ("most late once", [], "rows"),
        ("awkward data", [], "rows"),
        ("one B", [], "rows"),
        ("zero padding", [], "rows"),
        ("one rank", [], "rows"),
        ("two communicators", [], "rows"),
    ],
)
def test_the_ranks_finish(outcomes, name, suspects, split):
    results, _ = outcomes(name)
    assert_recovered(results, suspects, split)


@pytest.mark.parametrize("kind", ["rows", "columns", "entries"])
def test_a_very_large_honest_rank_takes_part_with_a_capped_weight(outcomes, kind):
    values, warned = outcomes(f"large rank of {kind}")
    assert not any(warned)
    for result, error in values:
        assert (result.status, result.suspects) == (lr.Status.EXACT, [])
        assert error < 1e-7
        assert 0.1 < np.median([record.weights[2] for record in result.history]) < 0.4


def test_stale_messages_change_nothing(outcomes):
    (stale, _), (clean, _) = outcomes("stale replies"), outcomes("rows")
    np.testing.assert_array_equal(stale[0].X, clean[0].X)
    assert stale[0].suspects == []


def test_a_claim_of_few_rows_cannot_lower_the_rank(outcomes):
    results, _ = outcomes("claims few rows")
    assert {(result.rank, result.status) for result in results} == {(3, lr.Status.EXACT)}


def test_a_late_rank_loses_only_the_round_that_it_missed(outcomes):
    results, _ = outcomes("late once")
    assert_recovered(results, [])
    weights = [record.weights[2] for record in results[0].history]
    assert weights[1] == 0 < min(weights[0], *weights[3:])


def test_a_rank_that_stays_slow_is_not_waited_for_but_gets_its_columns(outcomes):
    values, _ = outcomes("always late")
    results, rounds_asked = zip(*values, strict=True)
    assert_recovered(results, [], "columns")
    assert rounds_asked[2] < results[0].n_iter / 2


def test_every_rank_is_told_when_the_data_does_not_determine_x(outcomes):
    results, _ = outcomes("one matrix")
    assert not any(result.converged for result in results)


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("other n", ValueError, "rank 2 has 39, and rank 0 has 40"),
        ("other q", ValueError, "q under split='rows', but rank 0 has 99, and rank 1 has 100"),
        ("other type", ValueError, "rank 2 has complex128, and rank 0 has float64"),
        ("transposed Y", ValueError, "on rank 4: A must be (q, m, n)"),
        ("reordered features", ValueError, "on rank 2: the label 39 is at index 0 in the columns"),
        ("reordered columns", ValueError, "at index 99 in the columns of X on rank 0"),
        ("reordered rows of M", ValueError, "at index 39 in the rows of M on rank 0"),
        ("other rank", ValueError, "the same `rank`, but rank 1 differs"),
        ("other split", ValueError, "the same `split`, but rank 1 differs"),
        ("bad option", ValueError, "on rank 0: timeout must be"),
        ("unknown option", ValueError, "colour"),
        ("too little data", ValueError, "needs at least 21"),
        ("too few at the start", RuntimeError, "ranks [0, 1, 4] are faulty; rank 0: Y[3, 7]"),
        ("too few later", RuntimeError, "ranks [1, 2, 3] are faulty; rank 1: OSError"),
        ("server fails", RuntimeError, "the server failed with KeyError: 'no such plot'"),
    ],
)
def test_every_rank_raises_the_same_error(outcomes, name, kind, words):
    errors, _ = outcomes(name)
    assert {(type(error), str(error)) for error in errors} == {(kind, str(errors[0]))}
    assert words in str(errors[0])


def test_threads_are_shared_out_unless_ranks_are_bound(outcomes):
    shares, _ = outcomes("threads")
    assert set(shares) == {(4, 1, 2)}


def test_a_rank_that_exits_ends_the_job(tmp_path):
    program = (
        "import sys, fastlrmr.mpi, mpi4py.MPI as MPI\n"
        "class Quits:\n"
        "    def __array__(self, *args, **kwargs): sys.exit()\n"
        "fastlrmr.mpi.recover(Quits() if MPI.COMM_WORLD.rank else [[[1.0]]], [[1.0]])\n"
    )
    assert mpiexec(2, "-c", program, cwd=tmp_path).returncode != 0
