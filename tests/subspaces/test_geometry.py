"""Subspace distance and median, against known angles and explicit projectors."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg

import fastlrmr as lr
from fastlrmr._base.linalg import adjoint, gaussian, orthonormal
from fastlrmr.aggregators import _bases

DTYPES = pytest.mark.parametrize("dtype", [np.float64, np.complex128])
RULES = pytest.mark.parametrize("rule", ["agreeing", "nearest"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def projector(basis):
    return basis @ np.linalg.pinv(basis)


def make_noisy_bases(rng, count, n=40, rank=3, dtype=float, noise=0.01):
    U = orthonormal(gaussian(rng, (n, rank), dtype))
    mixing = orthonormal(gaussian(rng, (count, rank, rank), dtype))
    return U, (U + noise * gaussian(rng, (count, n, rank), dtype)) @ mixing


@DTYPES
@pytest.mark.parametrize("sine", [0, 1e-15, 1e-12, 1e-8, 1e-3, 0.6, 1])
def test_distance_is_the_sine_of_a_known_angle(rng, dtype, sine):
    axes = orthonormal(gaussian(rng, (200, 5), dtype))
    U = axes[:, :4]
    V = axes[:, :4].copy()
    V[:, 2] = (1 - sine**2) ** 0.5 * axes[:, 2] + sine * axes[:, 4]
    assert lr.subspace_distance(U, V) == pytest.approx(sine, rel=1e-14, abs=3e-16)


@DTYPES
@pytest.mark.parametrize(
    ("n", "r", "s"), [(30, 4, 4), (30, 2, 7), (30, 7, 2), (5, 5, 3), (1, 1, 1)]
)
def test_distance_matches_scipy(rng, dtype, n, r, s):
    U = gaussian(rng, (n, r), dtype)
    V = gaussian(rng, (n, s), dtype)
    expected = np.sin(scipy.linalg.subspace_angles(U, V).max())
    assert lr.subspace_distance(U, V) == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e-120, 1e120, 1e307, [1e-150, 1, 1e150]])
def test_distance_ignores_scale(rng, scale):
    _, (U, V) = make_noisy_bases(rng, 2)
    assert lr.subspace_distance(U * scale, V) == pytest.approx(lr.subspace_distance(U, V), rel=1e-9)


@pytest.mark.parametrize("condition", [1, 3, 1e2, 1e4, 1e6, 1e10])
def test_distance_loses_no_more_digits_than_the_input_has(rng, condition):
    U, rotation = (orthonormal(rng.normal(size=(n, 4))) for n in (50, 4))
    V = U * np.geomspace(1, condition, 4) @ rotation
    assert max(lr.subspace_distance(U, V), lr.subspace_distance(V, U)) < 1e-15 * condition


@pytest.mark.parametrize("columns", [4, 50])
def test_distance_takes_the_span_of_dependent_columns(rng, columns):
    _, (U, V) = make_noisy_bases(rng, 2)
    X = V @ rng.normal(size=(3, columns))
    assert lr.subspace_distance(U, X) == pytest.approx(lr.subspace_distance(U, V))


@pytest.mark.parametrize(
    ("V", "message"),
    [
        (np.eye(2, 3), r"same number of rows.*\(3, 2\) and \(2, 3\)"),
        (np.zeros((3, 2)), "V is zero"),
        ([1, np.nan, 0], r"V\[1, 0\] is nan"),
        ([[1, 0], [0, 1], [0, np.inf]], r"V\[2, 1\] is inf"),
        (np.ones((3, 0)), "not empty"),
        (np.ones((3, 2, 1)), r"shape \(n, r\)"),
        (["a", "b", "c"], "must hold numbers"),
    ],
)
def test_distance_explains_bad_input(V, message):
    with pytest.raises(ValueError, match=message):
        lr.subspace_distance(np.eye(3, 2), V)


@DTYPES
@pytest.mark.parametrize("block", [1, 150, 2**20])
def test_projector_gram_matches_explicit_projectors(rng, monkeypatch, dtype, block):
    monkeypatch.setattr(_bases, "_BLOCK_ENTRIES", block)
    bases = orthonormal(gaussian(rng, (7, 10, 3), dtype))
    flat = (bases @ adjoint(bases)).reshape(7, -1)
    np.testing.assert_allclose(_bases._build_projector_gram(bases), (flat @ adjoint(flat)).real)


@DTYPES
def test_nearest_rule_matches_explicit_projectors(rng, dtype):
    for _ in range(5):
        _, bases = make_noisy_bases(rng, 7, dtype=dtype, noise=0.1)
        flat = np.array([projector(basis).ravel() for basis in bases])
        nearest = np.linalg.norm(flat - lr.geometric_median(flat), axis=1).argmin()
        assert (
            lr.subspace_distance(lr.subspace_median(bases, rule="nearest"), bases[nearest]) < 1e-14
        )


@DTYPES
@pytest.mark.parametrize("n", [12, 60])
def test_mean_of_agreeing_matches_explicit_projectors(rng, dtype, n):
    _, bases = make_noisy_bases(rng, 8, n, dtype=dtype)
    U, weights = _bases.mean_of_agreeing(bases, np.ones(8))
    mean = np.tensordot(weights, [projector(basis) for basis in bases], 1)
    assert lr.subspace_distance(U, np.linalg.eigh(mean)[1][:, -3:]) < 1e-13
    np.testing.assert_allclose(adjoint(U) @ U, np.eye(3), atol=1e-13)


def test_default_rule_cancels_errors_that_the_nearest_keeps(rng):
    U, bases = make_noisy_bases(rng, 20, n=200)
    bases[:6] = rng.normal(size=(200, 3))
    nearest = lr.subspace_distance(U, lr.subspace_median(bases, rule="nearest"))
    assert lr.subspace_distance(U, lr.subspace_median(bases)) < nearest / 3


def test_one_tilted_direction_cannot_hide_at_a_high_rank(rng):
    U, bases = make_noisy_bases(rng, 7, n=200, rank=40, noise=0.003)
    honest = lr.subspace_distance(U, lr.subspace_median(bases[2:]))
    bases[:2] = U + 0.002 * rng.normal(size=(2, 200, 40))
    bases[:2, :, 0] += 0.25 * orthonormal(rng.normal(size=(2, 200, 1)))[..., 0]
    assert lr.subspace_distance(U, lr.subspace_median(bases)) < 1.05 * honest


def test_a_corruption_too_small_for_inner_products_is_still_left_out(rng):
    U, bases = make_noisy_bases(rng, 5, noise=0)
    bases[0] += 1e-9 * rng.normal(size=U.shape)
    assert lr.subspace_distance(U, lr.subspace_median(bases)) < 1e-14


@RULES
@DTYPES
@pytest.mark.parametrize("corruption", [np.nan, np.inf, 1.7e308, 5e-324, 0, 1])
def test_median_survives_any_minority(rng, rule, dtype, corruption):
    U, bases = make_noisy_bases(rng, 7, dtype=dtype)
    bases[:3] = corruption
    before = bases.copy()
    assert lr.subspace_distance(U, lr.subspace_median(bases, rule=rule)) < 0.1
    np.testing.assert_array_equal(bases, before)


@RULES
@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("n", [3, 10])
def test_median_of_one_subspace_is_that_subspace(rng, rule, count, n):
    U, bases = make_noisy_bases(rng, count, n, noise=0)
    assert lr.subspace_distance(U, lr.subspace_median(list(bases), rule=rule)) < 1e-14


@RULES
def test_median_forms_no_projector(rng, rule):
    _, bases = make_noisy_bases(rng, 5, n=4000)
    lr.subspace_median(bases[:, :10], rule=rule)  # the first call loads libraries
    tracemalloc.start()
    lr.subspace_median(bases, rule=rule)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * bases.nbytes


@pytest.mark.parametrize(
    ("bases", "message"),
    [
        (np.eye(3), r"shape \(L, n, r\)"),
        (np.ones((2, 2, 3)), "n >= r"),
        ([], r"shape \(L, n, r\)"),
        ([np.eye(3, 2), np.eye(3, 1)], "one shape"),
        (np.full((2, 3, 1), np.nan), "no finite basis"),
    ],
)
def test_median_explains_bad_input(bases, message):
    with pytest.raises(ValueError, match=message):
        lr.subspace_median(bases)
