"""Each public rule, called alone, against a naive version of its definition."""

import inspect
import pickle

import numpy as np
import pytest
from scipy.optimize import minimize

from fastlrmr import aggregators as ag

norm = np.linalg.norm


def nearest(points, center, count):
    return sorted(points, key=lambda x: norm(x - center))[:count]


def sort_by_krum_score(points, neighbours):
    def score(i):
        return sum(norm(x - points[i]) ** 2 for x in nearest(points, points[i], neighbours))

    return sorted(range(len(points)), key=score)


def trimmed(points, f):
    return np.sort(points, axis=0)[f : len(points) - f].mean(axis=0)


def average_around_median(points, keep):
    return np.array([np.mean(nearest(x, np.median(x), keep)) for x in np.transpose(points)])


def bulyan(points, f):
    left = list(points)
    chosen = []
    while len(chosen) < len(points) - 2 * f:
        others = max(len(left) - f - 2, 1)
        chosen.append(left.pop(sort_by_krum_score(left, others + 1)[0]))
    return average_around_median(chosen, len(points) - 4 * f)


def clip(x, radius):
    return x if norm(x) <= radius else x * radius / norm(x)


def centered_clipping(points, tau, iterations):
    center = np.zeros(points.shape[1])
    for _ in range(iterations):
        radius = tau or np.sort(norm(points - center, axis=1))[len(points) // 2]
        center = center + np.mean([clip(x - center, radius) for x in points], axis=0)
    return center


def caf(points, f):
    weights = np.ones(len(points))
    found = [(np.inf, points.mean(axis=0))]
    while weights.sum() > len(points) - 2 * f:
        mean = np.average(points, axis=0, weights=weights)
        covariance = (points - mean).T * weights @ (points - mean) / weights.sum()
        values, vectors = np.linalg.eigh(covariance)
        found.append((values[-1], mean))
        scores = ((points - mean) @ vectors[:, -1]) ** 2 * (weights > 0)
        weights = weights * (1 - scores / scores.max())
    return min(found, key=lambda pair: pair[0])[1]


def mixed(points, f):
    return np.array([np.mean(nearest(points, x, len(points) - f), axis=0) for x in points])


def clipped(points, f):
    count = len(points)
    radius = sorted(map(norm, points), reverse=True)[2 * f * (count - f) // count]
    return np.array([clip(x, radius) for x in points])


def buckets(points, s, seed):
    shuffled = points[np.random.default_rng(seed).permutation(len(points)).argsort()]
    return np.array([shuffled[i : i + s].mean(axis=0) for i in range(0, len(points), s)])


ORACLES = {
    "Mean": (lambda f: ag.Mean(), lambda x, f: x.mean(axis=0)),
    "CoordinateMedian": (lambda f: ag.CoordinateMedian(), lambda x, f: np.median(x, axis=0)),
    "TrimmedMean": (ag.TrimmedMean, trimmed),
    "MeaMed": (ag.MeaMed, lambda x, f: average_around_median(x, len(x) - f)),
    "Krum": (ag.Krum, lambda x, f: x[sort_by_krum_score(x, len(x) - f)[0]]),
    "MultiKrum": (
        ag.MultiKrum,
        lambda x, f: x[sort_by_krum_score(x, len(x) - f)[: len(x) - f]].mean(0),
    ),
    "MultiKrum of 3": (
        lambda f: ag.MultiKrum(f, m=3),
        lambda x, f: x[sort_by_krum_score(x, len(x) - f)[:3]].mean(axis=0),
    ),
    "Bulyan": (ag.Bulyan, bulyan),
    "CenteredClipping": (
        lambda f: ag.CenteredClipping(2.5, 3),
        lambda x, f: centered_clipping(x, 2.5, 3),
    ),
    "CenteredClipping at the median": (
        lambda f: ag.CenteredClipping(),
        lambda x, f: centered_clipping(x, None, 1),
    ),
    "CAF": (ag.CAF, caf),
    "NearestNeighborMixing": (
        lambda f: ag.NearestNeighborMixing(ag.TrimmedMean(f), f),
        lambda x, f: trimmed(mixed(x, f), f),
    ),
    "AdaptiveClipping": (
        lambda f: ag.AdaptiveClipping("mean", f),
        lambda x, f: clipped(x, f).mean(axis=0),
    ),
    "Bucketing": (
        lambda f: ag.Bucketing(lambda x: np.median(x, axis=0), 2, seed=4),
        lambda x, f: np.median(buckets(x, 2, 4), axis=0),
    ),
    "three layers": (
        lambda f: ag.AdaptiveClipping(ag.NearestNeighborMixing(ag.Mean(), f), f),
        lambda x, f: mixed(clipped(x, f), f).mean(axis=0),
    ),
}
ROBUST = {name: make for name, (make, _) in ORACLES.items() if name != "Mean"} | {
    "FilteredMean": lambda f: ag.FilteredMean(),
    "GeometricMedian": lambda f: ag.GeometricMedian(),
}
EVERY = ROBUST | {"Mean": ORACLES["Mean"][0]}
CLIPPING = [name for name in ROBUST if "Clipping" in name or name == "three layers"]


def sample(count=15, dimension=40, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dimension))


@pytest.mark.parametrize(
    ("count", "dimension", "f"), [(3, 5, 0), (7, 1, 1), (12, 100, 2), (19, 33, 4), (41, 6, 9)]
)
@pytest.mark.parametrize("name", ORACLES)
def test_matches_its_oracle(name, count, dimension, f):
    make, oracle = ORACLES[name]
    points = sample(count, dimension)
    points[:f] += 2
    points.flags.writeable = False
    tolerance = 1e-6 if name == "CAF" else 1e-12  # its eigenvectors are iterated
    np.testing.assert_allclose(make(f)(points), oracle(points, f), atol=tolerance)


def test_geometric_median_matches_a_general_minimiser():
    points = sample(9, 3)
    best = minimize(lambda x: norm(points - x, axis=1).sum(), np.zeros(3), tol=1e-10).x
    np.testing.assert_allclose(ag.GeometricMedian()(points), best, atol=1e-6)


def test_filtered_mean_is_the_mean_of_the_honest_points():
    points = sample(10, 3000)
    points[:3] *= 2.5
    np.testing.assert_allclose(ag.FilteredMean()(points), points[3:].mean(axis=0), atol=1e-14)


@pytest.mark.parametrize("count", [*range(1, 35), 63, 65, 127, 128, 129, 200, 1000])
def test_columns_of_any_length_with_ties_are_sorted(count):
    points = sample(count, 37).round(1)
    np.testing.assert_array_equal(ag.CoordinateMedian()(points), np.median(points, axis=0))
    for f in range(0, (count + 1) // 2, 1 + count // 100):  # the network skips work for each f
        np.testing.assert_allclose(ag.TrimmedMean(f)(points), trimmed(points, f), atol=1e-14)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", EVERY)
def test_rows_that_are_not_finite_are_ignored(name, value):
    points = sample()
    points[0] = value
    points[1, 7] = value
    np.testing.assert_allclose(EVERY[name](2)(points), EVERY[name](2)(points[2:]), atol=1e-14)


@pytest.mark.parametrize("dimension", [4, 40])
@pytest.mark.parametrize("signs", ["same", "mixed"])
@pytest.mark.parametrize("name", ROBUST)
def test_a_corruption_of_1e308_does_what_a_merely_large_one_does(name, signs, dimension):
    def outcome(size):
        points = sample(15, dimension)
        points[:3] = size * (np.sign(points[:3]) if signs == "mixed" else 1)
        return ROBUST[name](3)(points)

    assert norm(outcome(1e308)) < dimension**0.5 * 1.5
    if name != "CAF":  # whose last cuts depend on rounding in the attackers' weights
        np.testing.assert_allclose(outcome(1e308), outcome(1e12), atol=1e-6)


def test_the_mean_of_huge_numbers_does_not_overflow():
    assert ag.Mean()([[1e308], [1.5e308]]) == pytest.approx(1.25e308)


@pytest.mark.parametrize("scale", [1e-300, 1e-70, 1e70, 1e300])
@pytest.mark.parametrize("name", sorted(set(EVERY) - {"CenteredClipping"}))
def test_the_result_scales_with_the_points(name, scale):
    scaled = EVERY[name](3)(sample() * scale) / scale
    np.testing.assert_allclose(scaled, EVERY[name](3)(sample()), atol=1e-6)


@pytest.mark.parametrize("name", sorted(set(EVERY) - set(CLIPPING)))
def test_a_large_common_offset_does_not_blur_the_distances(name):
    moved = EVERY[name](3)(sample() + 1e9) - 1e9
    np.testing.assert_allclose(moved, EVERY[name](3)(sample()), atol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 7, 200])
@pytest.mark.parametrize("value", [0, 1.5])
@pytest.mark.parametrize("name", sorted(set(EVERY) - {"MultiKrum of 3"}))
def test_equal_points_give_that_point(name, value, count):
    np.testing.assert_allclose(EVERY[name](None)(np.full((count, 2), value)), [value, value])


@pytest.mark.parametrize("name", EVERY)
def test_complex_entries_are_pairs_and_any_layout_will_do(name):
    points = sample().astype(np.float32).astype(float)
    expected = EVERY[name](3)(points)
    np.testing.assert_array_equal(EVERY[name](3)(points.view(complex)), expected.view(complex))
    np.testing.assert_array_equal(EVERY[name](3)(np.asfortranarray(points, "f4")), expected)


def test_f_is_lowered_if_too_few_rows_are_finite():
    points = [[1], [2], [9], [np.nan], [np.nan]]
    assert ag.TrimmedMean(f=2)(points) == [2]


def test_the_default_f_is_30_percent():
    for count, f in (10, 3), (11, 4), (4, 1), (2, 0):
        np.testing.assert_allclose(ag.TrimmedMean()(sample(count)), trimmed(sample(count), f))


def test_centered_clipping_starts_from_its_last_result():
    rule = ag.CenteredClipping(2.5)
    rule(sample())[:] = np.nan
    np.testing.assert_allclose(rule(sample()), centered_clipping(sample(), 2.5, 2))
    np.testing.assert_allclose(rule(sample(9, 3)), centered_clipping(sample(9, 3), 2.5, 1))


def test_bucketing_shuffles_anew_and_repeats_from_its_seed():
    first, second = (ag.Bucketing("coordinate_median", seed=1) for _ in range(2))
    answers = [first(sample()), first(sample())]
    assert not np.allclose(*answers)
    np.testing.assert_array_equal(answers, [second(sample()), second(sample())])


def test_bits_are_the_same_at_any_thread_count(run_python):
    source = """
        import zlib, numpy as np
        from fastlrmr import aggregators as ag
        points = np.random.default_rng(0).standard_normal((150, 1001))
        for rule in ag.Mean(), ag.MeaMed(), ag.CAF(), ag.NearestNeighborMixing("filtered_mean"):
            print(zlib.crc32(rule(points).tobytes()))
    """
    names = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    assert len({run_python(source, **dict.fromkeys(names, count)) for count in "13"}) == 1


def test_a_rule_pickles_and_shows_its_parameters_but_not_its_state():
    rule = ag.Bucketing(ag.CenteredClipping(tau=2.0), s=3)
    rule(sample())
    copy = pickle.loads(pickle.dumps(rule))
    assert repr(copy) == "Bucketing(rule=CenteredClipping(tau=2.0, iterations=1), s=3, seed=0)"
    np.testing.assert_array_equal(copy(sample()), rule(sample()))


@pytest.mark.parametrize("name", ag.__all__)
def test_every_rule_has_an_example_and_an_entry_here(name):
    assert ">>>" in inspect.getdoc(getattr(ag, name))
    assert name in EVERY


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ag.Mean()([1, 2, 3]), r"shape \(L, d\)"),
        (lambda: ag.Krum()(np.empty((0, 3))), "not be empty"),
        (lambda: ag.Krum()([[1, 2], [3]]), "one shape"),
        (lambda: ag.Mean()([["a"]]), "must hold numbers"),
        (lambda: ag.Mean()([[np.nan], [np.inf]]), "no finite point"),
        (lambda: ag.TrimmedMean(f=0.3), "f, unless it is None, must be an integer"),
        (lambda: ag.NearestNeighborMixing("mean", f=-1), "f, unless"),
        (lambda: ag.TrimmedMean(f=2)(sample(4)), "at most f = 1 Byzantine points among 4"),
        (lambda: ag.Bulyan(f=2)(sample(10)), "Bulyan tolerates at most f = 1"),
        (lambda: ag.MultiKrum(m=0), "m, unless"),
        (lambda: ag.MultiKrum(2, m=9)(sample(10)), "from 1 to 8"),
        (lambda: ag.CenteredClipping(tau=0), "tau must be a positive"),
        (lambda: ag.CenteredClipping(iterations=0), "iterations"),
        (lambda: ag.Bucketing("mean", s=0), "s must be"),
        (lambda: ag.Bucketing(ag.Krum(3))(sample(10)), "fill 5 buckets, and Krum tolerates"),
        (lambda: ag.AdaptiveClipping(ag.Krum(5))(sample(10)), "Krum tolerates"),
        (lambda: ag.AdaptiveClipping("mean", 5)(sample(10)), "AdaptiveClipping tolerates"),
        (lambda: ag.Bucketing("vote"), "one of 'filtered_mean'"),
        (lambda: ag.Bucketing(ag.Krum), r"such as Krum\(\)"),
        (lambda: ag.Bucketing(lambda x: x)(sample()), "aggregator must map"),
        (lambda: ag.Bucketing(lambda x: x[0] * np.nan)(sample()), "it returned NaN or Inf"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "rule",
    [ag.TrimmedMean(), ag.MeaMed(), ag.MultiKrum(), ag.CAF(), ag.NearestNeighborMixing("krum")],
    ids=repr,
)
@pytest.mark.parametrize(("point_count", "fault_count"), [(20, 4), (50, 12)])
def test_bucketing_by_default_tolerates_under_half_of_its_buckets(rule, point_count, fault_count):
    points = np.random.default_rng(0).normal(size=(point_count, 5))
    points[:fault_count] = 1e6
    bucketing = ag.Bucketing(rule)
    assert max(abs(bucketing(points)).max() for _ in range(50)) < 10
