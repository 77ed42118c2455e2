import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import fastlrmr as lr
from fastlrmr.attacks._search import estimate_squared_diameter


def make_view(honest, own=None, aggregate=None):
    return lr.attacks.View(honest, own, "gradient", 1, None, np.random.default_rng(0), aggregate)


@pytest.mark.parametrize("width", [1, 3, 150, 1000])
@pytest.mark.parametrize(("count", "shortfall"), [(2, 1e-12), (128, 1e-12), (1000, 0.02)])
def test_the_diameter_is_that_of_all_pairs(count, shortfall, width):
    points = np.random.default_rng(width).standard_normal((count, width))
    found = estimate_squared_diameter(points - points.mean(axis=0)) ** 0.5
    assert 1 - shortfall < found / pdist(points).max() < 1 + 1e-12


def test_min_max_never_holds_all_pairs():
    honest = np.random.default_rng(0).standard_normal((5000, 5, 2))
    tracemalloc.start()
    corruption = lr.attacks.MinMax()(make_view(honest))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(honest) ** 2 / 10
    reach = np.linalg.norm(honest - corruption, axis=(1, 2)).max()
    assert reach == pytest.approx(pdist(honest.reshape(len(honest), -1)).max())


@pytest.mark.parametrize(
    "name", ["FilteredMean", "GeometricMedian", "Krum", "TrimmedMean", "CoordinateMedian", "Mean"]
)
def test_adaptive_does_the_harm_of_a_full_search_with_half_the_probes(name):
    rule = getattr(lr.aggregators, name)()
    harms = []
    for seed in range(10):
        answers = 0.5 + np.random.default_rng(seed).standard_normal((10, 300))
        probes = []

        def aggregate(corruption, answers=answers, probes=probes):
            probes.append(corruption)
            return rule(np.vstack([answers[:7], np.broadcast_to(corruption, (3, 300))]))

        view = make_view(answers[:7], answers[7:], aggregate)
        sent = lr.attacks.Adaptive()(view)
        mu = view.mean
        sigma = view.deviation
        assert len(probes) <= 16
        ways = mu * np.linalg.norm(sigma) / np.linalg.norm(mu), sigma
        sizes = np.r_[0.1, np.geomspace(0.3, 2.5, 6), 1000]
        corruptions = [sent, *(mu + t * way for way in ways for t in np.r_[sizes, -sizes])]
        moves = np.linalg.norm(
            np.array([*map(aggregate, corruptions)]) - aggregate(view.own), axis=1
        )
        harms.append(moves[0] / moves.max())
    assert np.mean(harms) > 0.99


@pytest.mark.parametrize("dtype", [float, complex])
def test_alie_adds_the_sample_deviation_of_each_real_coordinate(dtype):
    honest = np.random.default_rng(0).normal(size=(3, 4, 2))
    actual = lr.attacks.LittleIsEnough(1.5)(make_view(honest.view(dtype))).view(float)
    np.testing.assert_allclose(actual, honest.mean(axis=0) + 1.5 * honest.std(axis=0, ddof=1))


def test_alie_copies_a_single_honest_node():
    assert lr.attacks.LittleIsEnough()(make_view(np.array([3.0]))) == 3


def test_min_max_treats_a_complex_entry_as_two_real_ones():
    honest = np.random.default_rng(0).normal(size=(5, 6))
    attack = lr.attacks.MinMax()
    actual = attack(make_view(honest.view(complex))).view(float)
    np.testing.assert_allclose(actual, attack(make_view(honest)))
