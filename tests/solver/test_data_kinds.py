"""Every kind of A and X is recovered with defaults, while one node in four attacks."""

import tracemalloc

import numpy as np
import pytest
from oracles import error, measure

import fastlrmr as lr

N = 60
Q = 100
M = 80
P = lr.make_problem(n=N, q=Q, rank=3, m=M, seed=2)
ROTATION = np.linalg.qr(np.random.default_rng(0).standard_normal((N, N)))[0]
LIAR = lr.Adversary("reverse_gradient", [1])

MATRICES = {
    "scaled": P.A / M**0.5,
    "correlated": P.A * np.geomspace(1, 0.1, N) @ ROTATION,
    "mildly correlated": P.A * np.linspace(1, 0.01, N) ** 0.5 @ ROTATION,
    "one weak feature": P.A * np.r_[0.1, np.ones(N - 1)] @ ROTATION,
    "features in units 1000 apart": P.A * np.geomspace(1, 1000, N),
    "0/1": (P.A > 0).astype(np.uint8),
    "+-1": np.sign(P.A),
    "each column its own scale": P.A * np.geomspace(1, 100, Q)[:, None, None],
    "each node its own scale": P.A * np.geomspace(1, 1000, 4).repeat(M // 4)[:, None],
}
TIME = np.linspace(-1, 1, Q)
COLUMNS = {
    "sorted": P.X[:, np.argsort(P.B[0])],
    "norms over 3 decades": P.X * np.geomspace(1, 1000, Q),
    "one giant": P.X * np.r_[1000, np.ones(Q - 1)],
    "mostly zero": P.X * (np.arange(Q) % 5 < 2),
    "smooth": P.U @ np.array([TIME**0, TIME, np.cos(9 * TIME)]),
    "complex": P.X + 1j * P.X[:, ::-1],
}


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize(
    ("A", "X"),
    [pytest.param(A, P.X, id=name) for name, A in MATRICES.items()]
    + [pytest.param(P.A, X, id=name) for name, X in COLUMNS.items()],
)
def test_dense(A, X, split):
    result = lr.recover(A, measure(A, X), nodes=4, split=split, adversary=LIAR)
    assert result.rank == 3
    assert error(result.X, X) < 1e-7


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.complex128])
@pytest.mark.parametrize("method", ["auto", "altgdmin"])
def test_other_precisions(dtype, method):
    p = lr.make_problem(n=N, q=Q, rank=3, m=M, dtype=dtype)
    result = lr.recover(p.A, p.Y, nodes=4, method=method, adversary=LIAR)
    assert result.status is lr.Status.EXACT
    assert result.X.dtype == dtype
    assert p.error(result.X) < (1e-9 if dtype is np.complex128 else 1e-5)


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_ragged(split):
    rows = np.random.default_rng(0).integers(30, M, size=Q)
    A = [P.A[k, :m] for k, m in enumerate(rows)]
    Y = [P.Y[:m, k] for k, m in enumerate(rows)]
    assert P.error(lr.recover(A, Y, nodes=4, split=split, adversary=LIAR).X) < 1e-7


def test_one_tiny_task_is_named_and_does_not_cap_the_rank():
    with pytest.warns(lr.ConvergenceWarning, match="do not determine"):
        result = lr.recover([P.A[0, :2], *P.A[1:]], [P.Y[:2, 0], *P.Y.T[1:]])
    assert result.undetermined_columns == [0]
    assert error(result.X[:, 1:], P.X[:, 1:]) < 1e-8


def test_lists_of_columns_are_read_as_such_when_m_equals_q():
    p = lr.make_problem(n=20, q=30, rank=2, m=30)
    assert p.error(lr.recover(list(p.A), list(p.Y.T)).X) < 1e-8
    assert p.error(lr.recover(p.A.tolist(), p.Y.T[..., None].tolist()).X) < 1e-8


def test_shards_give_the_result_of_the_same_shares():
    cuts = [(0, 15), (15, 45), (45, 60), (60, 80)]
    by_rows = [(P.A[:, a:b].copy(), P.Y[a:b]) for a, b in cuts]
    shared = lr.recover(P.A, P.Y, nodes=[15, 30, 15, 20], adversary=LIAR)
    assert error(lr.recover(by_rows, adversary=LIAR).X, shared.X) < 1e-13
    by_columns = [(P.A[a:b], P.Y[:, a:b]) for a, b in cuts]
    assert error(lr.recover(by_columns, split="columns", adversary=LIAR).X, P.X[:, :80]) < 1e-8


def measure_peak_memory(solve):
    solve()
    tracemalloc.start()
    result = solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


@pytest.mark.parametrize(("dtype", "order"), [(float, "C"), (float, "F"), (np.int16, "C")])
def test_a_memory_map_is_never_loaded_whole(tmp_path, dtype, order):
    p = lr.make_problem(n=300, q=100, rank=1, m=200)
    np.save(tmp_path / "A.npy", np.asarray(100 * p.A, dtype, order))
    A = np.load(tmp_path / "A.npy", mmap_mode="r")
    Y = measure(A, p.X)
    result, peak = measure_peak_memory(lambda: lr.recover(A, Y, 1, nodes=4, adversary=LIAR))
    assert p.error(result.X) < 1e-7
    assert peak < A.nbytes / 4


@pytest.mark.parametrize("seed", range(20))
def test_the_rank_is_found(seed):
    rank = seed % 10 + 1
    noise = [0, 0.01, 0.001][seed % 3]
    p = lr.make_problem(100, 120, rank, 140, noise=noise, condition=1 + seed / 2.2, seed=seed)
    result = lr.recover(p.A, p.Y, nodes=4, adversary=lr.Adversary("decoy", [0]))
    assert result.rank == rank
    assert p.error(result.X) < max(noise, 1e-8)


def test_a_weak_direction_is_found_below_a_residual_of_a_tenth():
    X = P.U * [1, 1, 1e-3] @ P.B
    assert error(lr.recover(P.A, measure(P.A, X), nodes=4).X, X) < 1e-8


@pytest.mark.filterwarnings("ignore:.*too few measurements")  # for as many directions as pay
def test_on_a_decaying_spectrum_the_rank_found_predicts_about_as_well_as_the_best():
    p = lr.make_problem(n=N, q=Q, rank=30, m=40, condition=3000, noise=0.05)
    best = min(p.error(lr.recover(p.A, p.Y, rank).X) for rank in range(4, 16))
    assert p.error(lr.recover(p.A, p.Y).X) < 1.15 * best


@pytest.mark.parametrize("rank", [4, 7])
def test_a_rank_set_too_high_still_recovers_x(rank):
    assert P.error(lr.recover(P.A, P.Y, rank, nodes=4, adversary=LIAR).X) < 1e-8


def test_new_columns_from_as_few_samples_as_the_rank():
    result = lr.recover(P.A[:90], P.Y[:, :90])
    assert error(result.estimate_columns(P.A[90:, :3], P.Y[:3, 90:]), P.X[:, 90:]) < 1e-6
    result = lr.recover(P.A[:90], P.Y[:, :90], method="altgdmin")
    with pytest.raises(ValueError, match=r"columns \[1\] are not determined"):
        result.estimate_columns([P.A[90, :5], P.A[91, :2]], [P.Y[:5, 90], P.Y[:2, 91]])


@pytest.mark.parametrize("kind", ["correlated", "0/1"])
def test_noise_along_weak_features_is_not_taken_for_rank(kind):
    Y = measure(MATRICES[kind], P.X)
    Y += 0.05 * Y.std() * np.random.default_rng(0).standard_normal(Y.shape)
    assert lr.recover(MATRICES[kind], Y, nodes=4).rank == 3


@pytest.mark.parametrize("seed", range(8))
def test_a_weak_direction_is_kept_in_single_precision(seed):
    p = lr.make_problem(40, 100, 2, 120, condition=3e3, dtype=np.float32, seed=seed)
    assert lr.subspace_distance(p.U, lr.recover(p.A, p.Y, 2, nodes=10).U) < 0.05


@pytest.mark.parametrize(
    "A",
    [P.A[[0] * Q, :40], P.A[np.arange(Q) % 2, :25], np.tile(P.A[:, :4], (1, 12, 1))],
    ids=["one matrix", "two matrices", "repeated rows"],
)
def test_a_fit_to_repeated_measurements_is_not_called_converged(A):
    with pytest.warns(lr.ConvergenceWarning):
        assert not lr.recover(A, measure(A, P.X)).converged


@pytest.mark.parametrize("A", [P.A[[0] * Q], P.A[np.arange(Q) % 2, :45]], ids=["one", "two"])
def test_shared_matrices_are_enough_if_they_have_full_rank_together(A):
    assert error(lr.recover(A, measure(A, P.X)).X, P.X) < 1e-7


def test_columns_that_the_subspace_does_not_determine_or_fit_are_named():
    pair = P.U[:, [0] * 49 + [1] * 49 + [2, 2]]
    with pytest.warns(lr.ConvergenceWarning, match=r"columns \[98, 99\] of X"):
        lr.recover(P.A[:, :24], measure(P.A[:, :24], pair), 3)
    Y = np.hstack([P.Y[:, :75], P.Y[::-1, 75:]])
    with pytest.warns(lr.ConvergenceWarning, match="do not determine"):
        result = lr.recover(P.A, Y, nodes=4, split="columns")
    assert (result.undetermined_columns, result.suspects) == ([*range(75, 100)], [3])
