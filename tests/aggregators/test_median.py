"""The geometric median against known answers and a naive oracle, on input of every kind."""

import os
import subprocess
import sys

import numpy as np
import pytest
from medians import CLUSTER, KITE, KNOWN, ROOT3, both_routes
from numpy.testing import assert_allclose, assert_array_equal

from fastlrmr.aggregators._median import compute_median_weights, geometric_median


def compute_naive_median(points, weights):
    median = weights @ points / weights.sum()
    for _ in range(500):
        pulls = weights / np.linalg.norm(points - median, axis=1)
        median = pulls @ points / pulls.sum()
    return median


@both_routes
@pytest.mark.parametrize("scale", [1, 1e-150, 1e150, 1e-305, 1e305])
@pytest.mark.parametrize("name", KNOWN)
def test_known_medians(name, scale, repeats):
    points, weights, expected = KNOWN[name]
    median = geometric_median(np.tile(points, repeats) * scale, weights)
    assert_allclose(median / scale, np.tile(expected, repeats), rtol=1e-12, atol=1e-12)


@both_routes
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_non_finite_rows_are_ignored(bad, repeats):
    points = np.tile([[1, bad], *CLUSTER, [bad, bad]], repeats)
    assert_array_equal(geometric_median(points), geometric_median(points[1:-1]))
    assert_array_equal(
        compute_median_weights(points), [0, *compute_median_weights(points[1:-1]), 0]
    )


@both_routes
def test_opposite_extremes_do_not_overflow(repeats):
    largest = np.finfo(float).max
    points = np.tile([[largest, largest], [-largest, largest], [0, -largest]], repeats)
    assert_allclose(geometric_median(points)[:2] / largest, [0, 1 - 1 / ROOT3], atol=1e-12)


@both_routes
def test_a_large_offset_costs_the_weights_no_digits(repeats):
    points = np.tile(np.random.default_rng(0).integers(-99, 99, (9, 3)), repeats)
    assert_allclose(
        compute_median_weights(points + 1e14), compute_median_weights(points), rtol=1e-12
    )
    assert_allclose(geometric_median(points + 1e14), geometric_median(points) + 1e14, rtol=4e-16)


@both_routes
def test_a_vertex_optimum_is_returned_exactly(repeats):
    points = np.tile(np.random.default_rng(0).standard_normal((6, 3)), repeats)
    points[3] = points[1]
    weights = [1, 3, 1, 1, 1, 1]
    assert_array_equal(geometric_median(points, weights), points[1])
    assert_array_equal(compute_median_weights(points, weights), [0, 0.75, 0, 0.25, 0, 0])


@pytest.mark.parametrize("count", [1, 2, 7, 100, 1001])
def test_numbers_on_a_line_give_the_ordinary_median(count):
    values = np.random.default_rng(count).integers(50, size=count)
    assert geometric_median(values[:, None]) == np.median(values)


@both_routes
@pytest.mark.parametrize("positions", [[-5, -1, 2, 9], [-1, -1, 2, 2]])
def test_a_tie_on_a_slanted_line_gives_one_of_the_medians(positions, repeats):
    line = np.tile([0.3, -0.7, 0.2], repeats)
    median = geometric_median(np.outer(positions, line))
    assert_allclose(median, np.clip(median[0] / line[0], -1, 2) * line, atol=1e-12)


@both_routes
def test_nothing_nearby_is_better_on_a_lattice_full_of_ties(repeats):
    rng = np.random.default_rng(0)
    for _ in range(300):
        points = 0.1 * rng.integers(-2, 3, (rng.integers(1, 9), rng.integers(1, 4)))
        weights = rng.integers(1, 4, len(points))
        median = geometric_median(np.tile(points, repeats), weights)[: points.shape[1]]
        rivals = np.vstack([median, points, median + 1e-5 * rng.standard_normal((30, len(median)))])
        costs = np.linalg.norm(rivals[:, None] - points, axis=2) @ weights
        assert costs[0] <= costs.min() + 1e-13


@pytest.mark.parametrize("shape", [(10, 2400), (40, 90), (30, 30), (600, 3), (9000, 2), (3, 9001)])
def test_matches_the_naive_iteration(shape):
    rng = np.random.default_rng(0)
    points = rng.standard_normal(shape)
    weights = rng.uniform(1, 1.5, shape[0])
    median = geometric_median(points, weights)
    shares = compute_median_weights(points, weights)
    assert_allclose(median, compute_naive_median(points, weights), atol=1e-12)
    assert_allclose(shares @ points, median, atol=1e-12)
    assert shares.min() >= 0
    assert shares.sum() == pytest.approx(1, abs=1e-13)


@both_routes
def test_weights_count_as_repeats_at_any_scale(repeats):
    points = np.tile(np.random.default_rng(0).standard_normal((6, 3)), repeats)
    counts = np.array([2, 0, 1, 3, 2, 2])
    expected = geometric_median(np.repeat(points, counts, axis=0))
    for scale in 1, 1e-300, 5e307:
        assert_allclose(geometric_median(points, counts * scale), expected, atol=1e-12)


@both_routes
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda points: points.astype(np.int16),
        lambda points: points.astype(np.float32),
        lambda points: points.astype(">f8"),
        lambda points: np.repeat(points, 2, axis=1)[:, ::2],
        lambda points: np.broadcast_to(points, points.shape),  # read-only
    ],
)
def test_any_layout_gives_the_same_result(convert, repeats):
    points = np.tile(np.random.default_rng(0).integers(-9, 9, (7, 3)), repeats).astype(float)
    assert_array_equal(geometric_median(convert(points)), geometric_median(points))


@pytest.mark.parametrize("points", [[[1.0, 2.0]], KITE, CLUSTER])
def test_input_is_neither_changed_nor_shared(points):
    array = np.array(points, dtype=float)
    weights = np.full(len(points), 3.0)
    geometric_median(array, weights)[:] = np.nan
    assert_array_equal(array, points)
    assert_array_equal(weights, 3)


def test_complex_points_are_pairs_of_reals():
    median = geometric_median(np.array([[0], [1 + 1j], [1j]], dtype=np.complex64))
    assert_allclose(median, [complex(*KNOWN["right triangle"][2])], rtol=1e-12)


@pytest.mark.parametrize(
    ("points", "weights", "message"),
    [
        ([], None, "no point"),
        (np.empty((0, 3)), None, "no point"),
        ([1, 2, 3], None, r"shape \(L, d\)"),
        ([[], []], None, r"shape \(L, d\)"),
        ([["a"]], None, "must hold numbers"),
        ([[np.nan, 0], [np.inf, 0]], None, "no finite point"),
        (np.full((1, 8), np.inf), None, "no finite point"),
        ([[np.nan], [1]], [1, 0], "no finite point with a positive weight"),
        (KITE, [1, 1, -1, 1], r"weights\[2\] is negative"),
        (KITE, [1, np.nan, 1, 1], r"weights\[1\] is not finite"),
        (KITE, [0, 0, 0, 0], "all weights are zero"),
        (KITE, [1, 1], r"shape \(4,\)"),
        (KITE, [1j, 1, 1, 1], "must be real"),
    ],
)
def test_bad_input_is_named(points, weights, message):
    with pytest.raises(ValueError, match=message):
        geometric_median(points, weights)


DIGEST_SCRIPT = """
import hashlib, os, signal
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from fastlrmr.aggregators._median import geometric_median

def digest(_=None):
    rng = np.random.default_rng(0)
    shapes = (16, 9001), (100, 4500), (5001, 30)
    medians = [geometric_median(rng.standard_normal(shape)) for shape in shapes]
    return hashlib.sha256(np.concatenate(medians)).hexdigest()

print(digest(), flush=True)
if hasattr(os, "fork"):
    if os.fork() == 0:
        signal.alarm(30)
        print(digest(), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
with ThreadPoolExecutor(3) as pool:
    print(*pool.map(digest, range(3)))
"""


def test_bits_are_the_same_at_any_thread_count_after_a_fork_and_from_threads():
    digests = set()
    for threads in "1", "3":
        env = {**os.environ, "OMP_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": threads}
        command = [sys.executable, "-c", DIGEST_SCRIPT]
        digests.update(subprocess.check_output(command, env=env, timeout=60).split())
    assert len(digests) == 1
