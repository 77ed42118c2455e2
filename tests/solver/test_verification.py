"""A converged result is right, outside the rows and the columns that it lists."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from benchmarks.random_problems import count_outcomes, draw, evaluate_case
from hard_problems import HARD_SEEDS, load_hard_case
from oracles import error, measure

import fastlrmr as lr

P = lr.make_problem(n=40, q=60, rank=2, m=60, seed=4)
LIAR = lr.Adversary("alie", [1])
EVERY_WAY = pytest.mark.parametrize(
    "options",
    [
        {},
        {"nodes": 5, "adversary": LIAR},
        {"nodes": 5, "split": "columns", "adversary": LIAR},
        {"nodes": 20},
        {"method": "altgdmin", "rank": 2},
    ],
    ids=["one node", "rows", "columns", "one B", "published"],
)


def run_without_warnings(A, Y, *rank, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)
        return lr.recover(A, Y, *rank, **options)


def compute_determined_error(result, X):
    miss = result.X - X
    miss[result.undetermined_rows] = miss[:, result.undetermined_columns] = 0
    return np.linalg.norm(miss) / np.linalg.norm(X)


@EVERY_WAY
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_collinear_features_are_listed_and_get_the_smallest_solution(noise, options):
    A = P.A.copy()
    A[..., 0], A[..., 3] = 0, (A[..., 1] - A[..., 2]) / 2
    Y = measure(A, P.X)
    Y += noise * Y.std() * np.random.default_rng(0).standard_normal(Y.shape)
    with pytest.warns(lr.ConvergenceWarning, match=r"rows \[0, 1, 2, 3\] of X"):
        result = lr.recover(A, Y, **options | {"adversary": None})
    attacked = run_without_warnings(A, Y, **options)
    assert attacked.converged
    assert compute_determined_error(attacked, P.X) < max(noise, 1e-8)
    rows = A.reshape(-1, 40)
    assert result.converged
    assert error(result.X, np.linalg.pinv(rows, 1e-10) @ rows @ P.X) < max(noise, 1e-8)


def unmeasured():
    rng = np.random.default_rng(0)
    direction = np.ones(40) / 40**0.5
    centred = P.A - np.multiply.outer(P.A @ direction, direction)
    return {
        "rows that sum to 0": centred,
        "as an operator": [scipy.sparse.csr_array(a) for a in centred],
        "one matrix with gains": P.A[:1, np.arange(60) % 20] * rng.uniform(1, 2, (60, 1, 1)),
        "few distinct rows": P.A[:, np.arange(60) % 3],
    }


@EVERY_WAY
@pytest.mark.parametrize("kind", unmeasured())
def test_what_nothing_measures_is_never_vouched_for(kind, options):
    A = unmeasured()[kind]
    result = run_without_warnings(A, measure(A, P.X), max_iter=150, **options)
    assert not result.converged
    if "method" not in options and options.get("nodes", 1) < 20:  # the others can be too slow
        assert result.status is lr.Status.UNCONFIRMED


def sampled(seen, X):
    return [np.eye(len(X))[s] for s in seen.T], [x[s] for x, s in zip(X.T, seen.T, strict=True)]


@pytest.mark.parametrize("seed", range(3))
def test_a_row_that_is_seen_once_is_listed_alone(seed):
    seen = np.random.default_rng(seed).random(P.X.shape) < 0.6
    seen[3] = np.arange(60) == 0
    result = run_without_warnings(*sampled(seen, P.X), 2)
    assert (result.converged, result.undetermined_rows) == (True, [3])
    assert compute_determined_error(result, P.X) < 1e-7


def test_disconnected_blocks_are_not_vouched_for():
    seen = np.random.default_rng(0).random(P.X.shape) < 0.8
    seen[:20, 30:] = seen[20:, :30] = False
    result = run_without_warnings(*sampled(seen, P.X), 2)
    assert result.status is lr.Status.UNCONFIRMED


@pytest.mark.parametrize("seed", range(4))
def test_large_rows_of_sampled_entries_are_not_taken_for_outliers(seed):
    rng = np.random.default_rng(seed)
    p = lr.make_problem(80, 80, 2, 1, seed=seed)
    X = p.X * rng.lognormal(0, 0.5, (80, 1))
    A = np.eye(80)[[rng.permutation(80)[:48] for _ in range(80)]]
    assert error(lr.recover(A, measure(A, X), 2, nodes=8).X, X) < 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_the_search_prefers_the_rank_that_task_level_features_determine(seed):
    rng = np.random.default_rng(seed)
    X = np.outer(np.r_[rng.normal(size=11) / 3, 2], 1 + 0.3 * rng.normal(size=120))
    A = rng.normal(size=(120, 20, 12))
    A[:, :, :4] = rng.normal(size=(120, 1, 4))
    A[:, :, -1] = 1
    result = lr.recover(A, measure(A, X))
    assert result.rank == 1
    assert error(result.X, X) < 1e-7


@EVERY_WAY
def test_too_low_a_rank_is_no_noise_floor(options):
    p = lr.make_problem(n=40, q=60, rank=3, m=100, condition=3, noise=0.01)
    result = lr.recover(p.A, p.Y, **options | {"rank": 2, "adversary": None})
    assert result.status is lr.Status.RANK_TOO_LOW
    assert not result.converged


def test_a_floor_at_the_true_rank_is_converged_however_high_the_noise():
    p = lr.make_problem(n=20, q=300, rank=1, m=40, noise=3)
    assert lr.recover(p.A, p.Y, 1).status is lr.Status.NOISE_FLOOR


@pytest.mark.parametrize("seed", range(8))
def test_attackers_that_cancel_the_step_of_small_nodes_earn_no_floor(seed):
    p = lr.make_problem(50, 30, 3, 48, condition=10, seed=seed)
    byzantine = lr.Adversary("cancel", range(3))
    result = run_without_warnings(p.A, p.Y, 3, nodes=10, split="columns", adversary=byzantine)
    assert result.status is lr.Status.EXACT
    assert compute_determined_error(result, p.X) < 1e-6


def test_a_slice_of_the_random_problems():
    totals = count_outcomes(range(120))
    assert totals["wrong"] == 0
    assert totals["solved"] >= 0.95 * totals["well posed"] > 60
    assert totals["false suspect"] <= 2


TRAPS = {
    171: "a surplus direction that creeps",
    612: "a given rank that is too high for the measurements",
    722: "a local minimum that a higher rank exposes",
    2171: "a surplus direction that stands in for task-level features",
    6795: "a node whose noise is stale when a trial is adopted",
    7751: "a node whose columns are far out in the shared prior",
}


@pytest.mark.parametrize("seed", TRAPS, ids=TRAPS.values())
def test_known_traps_among_the_random_problems_are_solved(seed):
    assert evaluate_case(draw(seed))[1]["solved"]


@pytest.mark.parametrize("seed", [31, 810, 888, 1218, 1685, 1773, 4902, 1000825, 2000212, 2000358])
def test_known_false_fits_among_the_random_problems_are_solved_or_flagged(seed):
    assert not evaluate_case(draw(seed))[1]["wrong"]


@pytest.mark.parametrize("seed", HARD_SEEDS)
def test_stored_false_fits_are_solved_or_flagged(seed, request):
    if seed == 3000354:
        reason = "at 1.5 honest measurements for each unknown, two directions look like noise"
        request.applymarker(pytest.mark.xfail(reason=reason))
    assert not evaluate_case(load_hard_case(seed))[1]["wrong"]
