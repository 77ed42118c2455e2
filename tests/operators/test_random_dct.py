import pickle

import numpy as np
import pytest
from block_problems import assert_close, draw_arrays
from oracles import error

import fastlrmr as lr
from fastlrmr.operators import RandomDCT, check_adjoint


def matrices(A):
    return A.forward(np.eye(A.shape[2]), np.arange(A.shape[0]))


@pytest.mark.parametrize("n", [1, 13, 64])
def test_each_matrix_is_distinct_rows_of_a_cosine_transform_times_signs(n):
    A = RandomDCT((5, (n + 1) // 2, n))
    frequency, position = np.ogrid[:n, :n]
    cosines = np.cos(np.pi * frequency * (position + 0.5) / n) * np.where(frequency, 2**0.5, 1)
    for A_k, entries, signs in zip(
        matrices(A), A._entries, A._unpack_signs(np.arange(5)), strict=True
    ):
        assert set(signs) <= {-1, 1}
        assert_close(A_k, cosines[entries] * signs)
        assert_close(A_k @ A_k.T, n * np.eye(len(A_k)))


def test_columns_and_seeds_have_signs_and_entries_of_their_own():
    one, again, other = (matrices(RandomDCT((40, 16, 128), seed)) for seed in (0, 0, 1))
    assert np.array_equal(one, again)
    rows = np.concatenate([one, other]).reshape(-1, 128)
    assert abs(rows @ rows.T / 128 - np.eye(len(rows))).max() < 0.6
    assert len(np.unique(abs(rows).round(6), axis=0)) > 120


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128, np.complex64])
@pytest.mark.parametrize("shape", [(9, 7, 13), (700, 3, 400)])
def test_products_match_the_matrices(shape, dtype):
    q, m, n = shape
    A = RandomDCT(shape, dtype=np.finfo(dtype).dtype)
    _, residuals, U = draw_arrays(0, m, q, n, 3, dtype)
    *_, B = draw_arrays(1, 1, 1, 3, q, dtype)
    columns = np.arange(q)[::-1]
    forward = A.forward(U, columns)
    back = A.adjoint(residuals, B, columns)
    assert forward.dtype == back.dtype == dtype
    assert_close(forward[-5:], A.forward(np.eye(n), columns[-5:]) @ U, dtype)
    left = np.einsum("km,kmr,rk->", residuals.conj(), forward, B, dtype=complex)
    assert_close(np.vdot(back, U), left, dtype)
    check_adjoint(A)


def test_the_signs_take_a_bit_each():
    assert len(pickle.dumps(RandomDCT((100, 10, 8000)))) < 1.1 * 100 * 8000 / 8


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_smooth_frames_are_recovered_with_a_byzantine_node(split):
    position = np.linspace(0, 1, 200)[:, None]
    A = RandomDCT((150, 60, 200))
    X = np.cos(position * [1, 5]) @ np.random.default_rng(0).standard_normal((2, 150))
    Y = np.einsum("kmn,nk->mk", matrices(A), X)
    adversary = lr.Adversary("reverse_gradient", [2])
    result = lr.recover(A, Y, 2, nodes=5, split=split, adversary=adversary)
    assert result.suspects == [2]
    assert error(result.X, X) < 1e-8


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [((3, 5, 4), float, "too few entries"), ((3, 4), float, "shape"), ((3, 4, 5), "D", "dtype")],
)
def test_bad_input_is_refused(shape, dtype, message):
    with pytest.raises(ValueError, match=message):
        RandomDCT(shape, dtype=dtype)
