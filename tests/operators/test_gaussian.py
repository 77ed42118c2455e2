import pickle
import tracemalloc

import numpy as np
import pytest
from block_problems import assert_close, create_prior, create_sweep, draw_arrays

import fastlrmr as lr
from fastlrmr._protocol.messages import ColumnModel
from fastlrmr.operators import Gaussian, Operator, check_adjoint

DTYPES = [np.float64, np.float32, np.complex128, np.complex64]
STORED, DRAWN = (lr.make_problem(50, 60, 2, 48, seed=4, store=store) for store in (True, False))
LIAR = lr.Adversary("reverse_gradient", [1])


def assert_same_solve(one, other):
    assert one.status is other.status
    assert np.array_equal(one.U, other.U)
    assert np.array_equal(one.B, other.B)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_problem_has_the_same_numbers_in_either_form(dtype):
    options = {"noise": 0.1, "condition": 3, "dtype": dtype, "seed": 2}
    stored, drawn = (lr.make_problem(70, 9, 2, 11, store=s, **options) for s in (True, False))
    assert isinstance(drawn.A, Gaussian)
    assert repr(drawn) == repr(stored)
    assert stored.A.dtype == stored.Y.dtype == dtype
    for name in "AYUB":
        assert np.array_equal(getattr(stored, name), getattr(drawn, name))
    assert np.array_equal(Gaussian((9, 11, 70), 2, dtype=dtype), stored.A)


@pytest.mark.parametrize("dtype", DTYPES)
def test_y_measures_x_when_that_is_formed_in_several_batches(dtype):
    p = lr.make_problem(5000, 430, 2, 2, dtype=dtype)
    assert_close(p.Y, np.einsum("kmn,nk->mk", p.A, p.X), dtype)


def test_an_entry_depends_on_the_seed_and_not_on_the_shape_or_the_precision():
    small = Gaussian((3, 4, 5), seed=4, dtype=np.float32)
    assert np.array_equal(small, STORED.A[:3, :4, :5])
    assert np.array_equal(pickle.loads(pickle.dumps(small)), small)
    assert not np.array_equal(Gaussian((3, 4, 5), None), Gaussian((3, 4, 5), None))


@pytest.mark.parametrize(
    "index",
    [
        *np.s_[10:20, ::-7, 5:5, [7, 3, 3], np.arange(60) % 3 == 0, 4, -1],
        *[np.s_[:, 10:20], np.s_[2::5, 1::4], np.s_[:, ::-1, :], np.s_[:, 99:], np.s_[3, 2:9, 1]],
    ],
)
def test_indexing_agrees_with_numpy(index):
    assert DRAWN.A[index].shape == STORED.A[index].shape
    assert np.array_equal(DRAWN.A[index], STORED.A[index])


def test_a_part_of_a_part():
    assert np.array_equal(DRAWN.A[5:, 3::2][::3, 9:1:-2], STORED.A[5:, 3::2][::3, 9:1:-2])


@pytest.mark.parametrize(
    "index", [np.s_[:, 3], np.s_[:, [1, 2]], np.s_[:, :, :5], np.s_[..., :5], None, 60, [[1]]]
)
def test_other_indices_are_refused(index):
    with pytest.raises(IndexError, match=r"slice of rows|out of bounds"):
        DRAWN.A[index]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(9, 7, 13), (4, 70, 2100)])
def test_it_is_an_operator(shape, dtype):
    A = Gaussian(shape, dtype=dtype)[1:, 2:]
    columns = np.array([2, 0])
    *_, U = draw_arrays(0, 1, 1, shape[2], 3, dtype)
    assert isinstance(A, Operator)
    assert_close(A.forward(U, columns), np.asarray(A)[columns] @ U, dtype)
    check_adjoint(A)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("nodes", "threshold"), [(1, np.inf), (1, 1.0), ([9, 122], np.inf)])
@pytest.mark.parametrize(("n", "rank"), [(37, 3), (1501, 2), (1501, 6)])
def test_a_sweep_has_the_bits_of_the_stored_one(n, rank, nodes, threshold, dtype):
    """The wide blocks are streamed at the low rank, and drawn twice at the high one."""
    A = Gaussian((3, 262, n), dtype=dtype)[:, ::2]
    _, Y, U = draw_arrays(0, 3, 131, n, rank, dtype)
    Y[5] *= 100
    factor = np.eye(rank, dtype=np.result_type(dtype, float))
    model = ColumnModel(U, U[:, :0], 0 * factor[0], factor, 1.0, threshold)
    results = []
    for form in (A, np.asarray(A)):
        backend, sweep = create_sweep(form, Y, U, nodes)
        fit = backend.fit_blocks(sweep, create_prior(model))
        results.append([*fit, backend.project_back(sweep, fit.B)])
    for ours, theirs in zip(*results, strict=True):
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rank": 2, "nodes": 4, "adversary": LIAR},
        {"rank": 2, "nodes": 4, "adversary": LIAR, "split": "columns"},
        {"rank": 2, "method": "altgdmin", "sample_splitting": 1, "tol": 1e-6},
    ],
)
def test_a_solve_has_the_bits_of_the_stored_one(options):
    drawn = lr.recover(DRAWN.A, DRAWN.Y, **options)
    assert_same_solve(drawn, lr.recover(STORED.A, STORED.Y, **options))
    assert DRAWN.error(drawn.X) < 1e-5


def test_rows_so_short_that_they_are_uneven_give_the_same_solve():
    p = lr.make_problem(3, 40, 1, 30, noise=0.01, store=False)
    assert_same_solve(
        lr.recover(p.A, p.Y, 1, nodes=3), lr.recover(np.asarray(p.A), p.Y, 1, nodes=3)
    )


def test_shards_hold_parts():
    def solve(p):
        by_rows = [(p.A[:, node::3], p.Y[node::3]) for node in range(3)]
        by_columns = [(p.A[node::3], p.Y[:, node::3]) for node in range(3)]
        return lr.recover(by_rows, rank=2), lr.recover(by_columns, rank=2, split="columns")

    for drawn, stored in zip(solve(DRAWN), solve(STORED), strict=True):
        assert drawn.converged
        assert_same_solve(drawn, stored)


def test_each_shard_may_have_its_own_seed_and_precision():
    parts = [Gaussian((60, 16, 50), seed, dtype=dtype) for seed, dtype in enumerate("fdf")]
    shards = [(A, np.einsum("kmn,nk->mk", A, DRAWN.X)) for A in parts]
    assert DRAWN.error(lr.recover(shards, rank=2).X) < 1e-9


@pytest.mark.parametrize(("dtype", "factor"), [(np.float32, 1), (np.float64, 1 + 2j)])
def test_y_may_have_a_wider_type(dtype, factor):
    result = lr.recover(Gaussian(DRAWN.A.shape, 4, dtype=dtype), factor * DRAWN.Y, 2, nodes=3)
    assert DRAWN.error(result.X / factor) < 1e-9


def test_new_columns_are_estimated_from_a_part():
    result = lr.recover(DRAWN.A[:50], DRAWN.Y[:, :50], 2)
    new = result.estimate_columns(DRAWN.A[50:, :5], DRAWN.Y[:5, 50:])
    np.testing.assert_allclose(new, DRAWN.X[:, 50:], atol=1e-7)


def test_a_is_never_stored():
    lr.recover(DRAWN.A, DRAWN.Y, 2)  # loads the kernels
    tracemalloc.start()
    p = lr.make_problem(400, 300, 2, 200, store=False)
    result = lr.recover(p.A, p.Y, 2, nodes=4, adversary=LIAR)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert p.error(result.X) < 1e-9
    assert peak < 8 * np.prod(p.A.shape) / 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gaussian((3, 4)), r"shape must be \(q, m, n\)"),
        (lambda: Gaussian(5), r"shape must be \(q, m, n\)"),
        (lambda: Gaussian((3, 0, 4)), "m in shape"),
        (lambda: Gaussian((3, 2**32, 4)), "m in shape"),
        (lambda: Gaussian((3, 4, 5.0)), "n in shape"),
        (lambda: Gaussian((3, 4, 5), dtype=int), "dtype must be"),
        (lambda: lr.make_problem(5, 5, 1, 5, store="no"), "store must be True or False"),
        (lambda: lr.recover(DRAWN.A, DRAWN.Y.T), r"pass Y\.T"),
        (lambda: lr.recover(DRAWN.A[:, :0], DRAWN.Y[:0]), "empty"),
        (lambda: lr.recover([(DRAWN.A, DRAWN.Y), (STORED.A, STORED.Y)]), "all must"),
        (lambda: lr.recover([(DRAWN.A, 1j * DRAWN.Y)] * 2), "a real Gaussian"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
