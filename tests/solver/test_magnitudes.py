"""recover(..., magnitudes=True), and what surrounds it."""

import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import fastlrmr as lr
from fastlrmr._base.linalg import align_phases, gaussian
from fastlrmr._cli import main

both_types = pytest.mark.parametrize("dtype", [float, complex])


def problem(m=50, n=40, q=120, rank=3, **options):
    return lr.make_problem(n, q, rank, m, magnitudes=True, **options)


def solve(A, Y, rank=3, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)
        return lr.recover(A, Y, rank, magnitudes=True, **options)


def assert_exact(p, result):
    assert (result.status, result.undetermined_columns) == (lr.Status.EXACT, [])
    assert p.error(result.X) < 1e-8


def compute_column_errors(p, result):
    return np.linalg.norm(align_phases(result.X, p.X) - p.X, axis=0) / (p.X.std() * len(p.X) ** 0.5)


@pytest.mark.parametrize(("dtype", "m"), [(float, 50), (complex, 35)])
def test_few_magnitudes_are_enough(dtype, m):
    p = problem(m, n=200, q=400, rank=4, dtype=dtype)
    assert_exact(p, solve(p.A, p.Y, 4))


@both_types
@pytest.mark.parametrize("noise", [0, 0.05])
def test_the_rank_is_found(dtype, noise):
    p = problem(dtype=dtype, noise=noise)
    result = solve(p.A, p.Y, "auto")
    assert (result.rank, result.converged) == (3, True)
    assert p.error(result.X) < max(noise, 1e-8)
    assert not result.prior.mean.any()
    assert result.prior.noise / np.sqrt(np.mean(p.Y**2)) == pytest.approx(noise, abs=0.005)


@both_types
@pytest.mark.parametrize(("split", "m"), [("rows", 150), ("columns", 50)])
@pytest.mark.parametrize("attack", ["reverse_gradient", "alie", "last_word", "nan"])
def test_one_attacker_in_five_is_overcome(dtype, split, m, attack):
    p = problem(m, dtype=dtype)
    result = solve(p.A, p.Y, nodes=5, split=split, adversary=lr.Adversary(attack, [1]))
    assert_exact(p, result)
    assert set(result.suspects) <= {1}


@both_types
@pytest.mark.parametrize("nodes", [1, 2])
def test_operators(dtype, nodes):
    p = problem(60, n=64, dtype=dtype, store=False)
    assert_exact(p, solve(p.A, p.Y, nodes=nodes))
    A = lr.operators.PerColumn(list(np.asarray(p.A)))
    assert_exact(p, solve(A, p.Y, nodes=nodes))


@both_types
def test_units_of_features_and_rows_do_not_matter(dtype):
    p = problem(dtype=dtype)
    rng = np.random.default_rng(0)
    rows = 10 ** rng.uniform(-1, 1, (50, 1))
    features = 10 ** rng.uniform(-2, 2, 40)
    result = solve(p.A * rows * features, 1e6 * p.Y * rows)
    assert result.converged
    assert p.error(result.X * features[:, None] / 1e6) < 1e-8


@both_types
@pytest.mark.parametrize("options", [{}, {"nodes": 3}, {"nodes": 3, "split": "columns"}])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_column_that_no_phases_fit_is_listed(dtype, options, noise):
    p = problem(120, dtype=dtype, noise=noise)
    Y = p.Y.copy()
    Y[:, 7] = np.random.default_rng(0).permutation(Y[:, 7]) / Y[:, 7].std() * Y.std()
    result = solve(p.A, Y, **options)
    assert result.undetermined_columns == [7]
    assert result.converged or (noise and result.status is lr.Status.RANK_TOO_LOW)
    assert np.delete(compute_column_errors(p, result), 7).max() < max(3 * noise, 1e-7)


def test_columns_with_too_few_or_ambiguous_rows_are_listed():
    p = problem()
    A = list(p.A)
    Y = list(p.Y.T)
    A[3] = A[3][:4]
    Y[3] = Y[3][:4]
    A[5], Y[5] = np.tile(A[5][:3], (4, 1)), np.tile(Y[5][:3], 4)  # any signs fit three rows
    result = solve(A, Y)
    assert result.undetermined_columns == [3, 5]
    assert np.delete(compute_column_errors(p, result), [3, 5]).max() < 1e-7


def fit_from_the_truth(p, U):
    """Alternate phases and least squares on all of each column's rows, from the true b."""
    W = p.A @ U
    y = p.Y.T[..., None]
    b = (U.conj().T @ p.X).T[..., None]
    inverse = np.linalg.pinv(W)
    for _ in range(50):
        b = inverse @ (y * np.sign(W @ b))
    return SimpleNamespace(X=U @ b[..., 0].T)


def losses(p, result):
    return ((abs(np.einsum("kmn,nk->mk", p.A, result.X)) - p.Y) ** 2).sum(axis=0)


@pytest.mark.parametrize(
    ("dtype", "m", "rank", "noise", "options"),
    [
        (float, 12, 3, 0.1, {}),
        (float, 6, 2, 0.1, {}),
        (float, 20, 4, 0.1, {"nodes": 5, "split": "columns"}),
        (complex, 10, 2, 0.2, {}),
        (float, 60, 3, 0.2, {"nodes": 5}),
        (complex, 100, 4, 0.3, {"nodes": 5, "adversary": lr.Adversary("reverse_gradient", [1])}),
    ],
)
def test_a_noisy_column_of_few_rows_is_right_or_listed(dtype, m, rank, noise, options):
    p = problem(m, n=20, q=200, rank=rank, noise=noise, dtype=dtype)
    result = solve(p.A, p.Y, rank, **options)
    oracle = fit_from_the_truth(p, result.U)
    best = compute_column_errors(p, oracle)
    excess = compute_column_errors(p, result) / np.maximum(best, np.sqrt(np.mean(best**2)))
    assert result.converged
    misled = losses(p, result) < losses(p, oracle)  # the noise favours another minimum
    stuck, far = (np.delete(marks, result.undetermined_columns) for marks in (~misled, excess > 4))
    assert not (stuck & far).any()
    assert far.sum() <= 1
    assert len(result.undetermined_columns) < 50


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, float])
def test_noisy_rows_on_several_nodes_in_any_form(dtype):
    p = problem(72, n=20, noise=0.1, dtype=dtype)
    for A in (p.A, lr.operators.PerColumn(list(p.A))):
        result = solve(A, p.Y, nodes=3, participation=0.9)
        assert result.converged
        assert p.error(result) < 0.06


@pytest.mark.parametrize("seed", range(4))
def test_stuck_columns_do_not_pass_for_a_noisy_node(seed):
    p = problem(9, n=20, q=200, condition=3, seed=seed)
    assert_exact(p, solve(p.A, p.Y, nodes=5, split="columns"))


@pytest.mark.parametrize(
    ("dtype", "m", "q"), [(float, 20, 50), (float, 30, 25), (float, 12, 100), (complex, 20, 25)]
)
@pytest.mark.parametrize("condition", [None, 5])
def test_too_few_magnitudes_never_converge_wrongly(dtype, m, q, condition):
    p = problem(m, n=60, q=q, dtype=dtype, condition=condition)
    result = solve(p.A, p.Y, max_iter=100)
    assert not result.converged or p.error(result.X) < 1e-7


def test_a_floor_with_a_wrong_weakest_direction_is_left():
    p = problem(20, n=60, q=110, noise=0.1, condition=5, seed=529)
    result = solve(p.A, p.Y)
    assert result.converged
    assert np.delete(compute_column_errors(p, result), result.undetermined_columns).max() < 0.5


def test_a_mirror_image_that_fits_as_well_is_noticed():
    p = problem(dtype=complex)
    rng = np.random.default_rng(0)
    entries = np.eye(40)[[rng.permutation(40)[:30] for _ in range(120)]]
    for A, true in [(entries, problem()), (p.A.real + 0j, p)]:
        result = solve(A, abs(np.einsum("kmn,nk->mk", A, true.X)), init=true.U)
        assert (result.status, result.residual < 1e-9) == (lr.Status.UNCONFIRMED, True)


@both_types
def test_outliers_leave_each_column_right_or_listed(dtype):
    p = problem(dtype=dtype)
    result = solve(p.A, p.Y * np.where(np.random.default_rng(0).random(p.Y.shape) < 0.02, 20, 1))
    assert len(result.undetermined_columns) <= 6
    assert np.delete(compute_column_errors(p, result), result.undetermined_columns).max() < 1e-7


def test_magnitudes_of_no_low_rank_matrix_do_not_converge():
    p = problem()
    assert not solve(p.A, abs(gaussian(np.random.default_rng(0), p.Y.shape, float))).converged


@both_types
def test_new_columns_are_solved_or_refused(dtype):
    p = problem(dtype=dtype)
    result = pickle.loads(pickle.dumps(solve(p.A[:100], p.Y[:, :100])))
    X = result.estimate_columns(p.A[100:, :24], p.Y[:24, 100:])
    np.testing.assert_allclose(align_phases(X, p.X[:, 100:]), p.X[:, 100:], atol=1e-8)
    for A, Y in [(p.A[100:101, :4], p.Y[:4, 100:101]), (p.A[100:101], p.Y[:, 101:102])]:
        with pytest.raises(ValueError, match=r"columns \[0\] are not solved"):
            result.estimate_columns(A, Y)


@pytest.mark.parametrize(
    ("value", "message"), [(-0.5, r"Y\[2, 9\] is -0.5, .* cannot be negative"), (1j, "is complex")]
)
def test_signed_measurements_are_refused(value, message):
    p = problem()
    Y = p.Y.astype(type(value))
    Y[2, 9] = value
    with pytest.raises(ValueError, match=message):
        solve(p.A, Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "altgdmin"}, "need linear measurements"),
        ({"sample_splitting": True}, "need linear measurements"),
        ({"init": "power"}, "need linear measurements"),
        ({"nodes": 10}, "about 5 magnitudes of a column, and rank 3 needs at least 6"),
    ],
)
def test_what_is_not_supported_is_refused(options, message):
    p = problem()
    with pytest.raises(ValueError, match=message):
        solve(p.A, p.Y, **options)


def test_an_entry_of_a_that_is_not_finite_is_named():
    p = problem()
    p.A[70, 30, 2] = np.nan
    with pytest.raises(ValueError, match=r"A\[70, 30, 2\] is nan"):
        solve(p.A, p.Y)


@both_types
def test_a_problem_is_the_linear_one_without_its_phases(dtype):
    p = problem(dtype=dtype)
    linear = lr.make_problem(40, 120, 3, 50, dtype=dtype)
    turned = p.X * np.sign(gaussian(np.random.default_rng(0), (120,), dtype))
    np.testing.assert_array_equal(p.Y, abs(linear.Y))
    assert p.error(turned) < 1e-15 < 1 < linear.error(turned)
    assert p.error(0 * p.X) == 1


def test_simulation():
    grid = {"n": 40, "q": 120, "rank": 3, "m": 50, "magnitudes": True, "split": "columns"}
    options = {"nodes": 5, "poison": [None, "noise", "flip"]}
    table = lr.simulation.run(grid | options, trials=1)
    assert table["error"][0] < 1e-8
    assert list(table["converged"][:2]) == [True, True]
    assert "need linear measurements" in table["failure"][2]


def test_the_command_line(tmp_path):
    p = problem(dtype=complex)
    source = tmp_path / "in.npz"
    output = tmp_path / "out.npz"
    np.savez(source, A=p.A, Y=p.Y)
    assert main(["recover", str(source), "-o", str(output), "--magnitudes"]) == 0
    with np.load(output) as saved:
        assert p.error(saved["U"] @ saved["B"]) < 1e-8
