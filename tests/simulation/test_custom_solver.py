"""A user's own solver in a grid."""

from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure

import fastlrmr as lr

GRID = {"n": 20, "q": 30, "rank": 2, "m": 60, "nodes": 3}


def solve_by_mean(group, rank, *, adversary, callback, seed, step_size=1.0):
    rng = np.random.default_rng(seed)
    U = lr.subspace_median(group.compute_spectral_bases(rank))
    while True:
        gradients = adversary.corrupt_messages(group.compute_gradients(U), rng=rng)
        if callback(U):
            return 2 * U, group.fit_coefficients(U).mean(axis=0) / 2
        U = np.linalg.qr(U - step_size * gradients.sum(axis=0) / group.measurement_counts.sum()).Q


def test_a_custom_solver_is_scored_like_the_default():
    solvers = {"custom": partial(solve_by_mean, step_size=0.7), "default": None}
    metrics = {
        "checksum": lambda p, result: p.Y.sum(),
        "norm": lambda p, result: np.linalg.norm(result.U, 2),
    }
    grid = GRID | {"solver": solvers, "attack": [None, "gaussian"], "max_iter": 80}
    table = lr.simulation.run(grid, trials=1, metrics=metrics, trace=True)
    assert table["status"].tolist() == ["exact", "stopped", "exact", "exact"]
    assert (table["error"] < 1e-8).tolist() == [True, False, True, True]
    assert table["n_iter"][0] < table["n_iter"][1] == 80
    assert len(set(table["checksum"])) == 1
    np.testing.assert_allclose(table["norm"], 1)
    np.testing.assert_array_equal(table["passes"][:2], table["n_iter"][:2] + 1)
    np.testing.assert_array_equal(table["trace"][1]["passes"], np.arange(1, 81) + 0.5)
    assert 0 < table["trace"][0]["seconds"][-1] < table["seconds"][0]
    rounds = lr.simulation.by_round(table)
    ax = lr.plot.metric(rounds, "passes", "distance", ax=Figure().subplots())
    assert len(ax.lines) == 4


def test_the_group_and_the_callback_follow_the_grid():
    def report_group(group, rank, *, adversary, callback, seed):
        is_stopped = [callback(np.eye(group.n, rank)) for _ in range(2)]
        raise RuntimeError(group.split, group.column_counts.tolist(), rank, is_stopped)

    grid = GRID | {"solver": report_group, "split": "columns", "size_spread": 4, "solver_rank": 3}
    table = lr.simulation.run(grid | {"callback": lambda record: record.index == 2}, trials=1)
    assert table["failure"][0] == "RuntimeError: ('columns', [4, 9, 17], 3, [False, True])"


def test_a_checkpoint_resumes_and_refuses_a_changed_solver(tmp_path):
    def run_grid(solver, trials, **options):
        grid = GRID | {"solver": {"custom": solver}, "rounds": 3, "attack": "gaussian"}
        return lr.simulation.by_round(lr.simulation.run(grid, trials, trace=True, **options))

    path = tmp_path / "study.jsonl"
    first = run_grid(solve_by_mean, 1, checkpoint=path)
    resumed = run_grid(solve_by_mean, 2, checkpoint=path)
    np.testing.assert_array_equal(resumed["seconds"][:3], first["seconds"])
    np.testing.assert_array_equal(resumed["distance"], run_grid(solve_by_mean, 2)["distance"])
    with pytest.raises(ValueError, match="changed: setting solver"):
        run_grid(lambda *args, **options: solve_by_mean(*args, **options), 2, checkpoint=path)


@pytest.mark.parametrize("solver", ["altgdmin", lambda group, rank: None])
def test_a_wrong_signature_is_refused_before_any_trial(solver):
    with pytest.raises(ValueError, match=r"solver must be None, or a function \(group, rank"):
        lr.simulation.run(GRID | {"solver": solver})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"magnitudes": True}, "needs linear measurements"),
        ({"completion": True, "m": 10}, "got a completion"),
        ({"participation": 0.5}, "participation must be 1"),
        ({"solver": lambda *args, **options: None}, "must return the pair (U, B)"),
        ({"solver": lambda *args, **options: (np.eye(2, 20), 0)}, "(20, r); got (2, 20)"),
        ({"solver": lambda *args, **options: (np.eye(20, 2), np.eye(2))}, "(2, 30); got (2, 2)"),
        ({"solver": lambda *args, callback, **options: callback(np.ones(3))}, "(20, r); got (3,)"),
    ],
)
def test_an_unsupported_trial_fails_with_the_reason(settings, expected):
    table = lr.simulation.run(GRID | {"solver": solve_by_mean} | settings, trials=1)
    assert expected in table["failure"][0]


def test_an_underdetermined_fit_is_not_called_exact():
    table = lr.simulation.run(GRID | {"solver": solve_by_mean, "m": 2, "nodes": 1}, trials=1)
    assert table["residual"][0] < 1e-10
    assert not table["converged"][0]
