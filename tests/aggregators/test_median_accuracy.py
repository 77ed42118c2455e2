"""The geometric median of hard point sets, against 60-digit arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from medians import CLUSTER, both_routes

from fastlrmr.aggregators._median import geometric_median


def compute_exact_error(points, weights, guess):
    """Return the distance from a guess to the true median, by Newton steps in 60 digits."""
    decimals = np.vectorize(Decimal, otypes=[object])
    with localcontext() as context:
        context.prec = 60
        points = +decimals(points)
        weights = +decimals(weights)
        guess = +decimals(guess)
        # Beside a vertex, rounding spoils the direction that Newton's method relies on.
        first, second = sorted(points, key=lambda point: length(point - guess))[:2]
        median = first if length(first - guess) * 10**6 < length(second - guess) else guess
        for _ in range(3):
            median = median + compute_exact_newton_step(points - median, weights)
        return float(length(median - guess))


def compute_exact_newton_step(offsets, weights):
    distances = np.array([length(offset) for offset in offsets])
    apart = distances > 0
    units = offsets[apart] / distances[apart, None]
    pulls = weights[apart] / distances[apart]
    force = weights[apart] @ units
    held = weights[~apart].sum()
    if length(force) <= held:
        return 0 * force
    hessian = pulls.sum() * np.eye(len(force), dtype=object) - (units.T * pulls) @ units
    if held:
        way = force / length(force)
        return way * (length(force) - held) / (way @ hessian @ way)
    system = np.column_stack([hessian, force])
    for pivot in range(len(force)):
        row = system[pivot] / system[pivot, pivot]
        system -= np.outer(system[:, pivot], row)
        system[pivot] = row
    return system[:, -1]


def length(vector):
    return Decimal(vector @ vector).sqrt()


def make_near_vertex(rng, points, weights):
    """The first point's weight misses, or just exceeds, what would hold the median."""
    offsets = points[1:] - points[0]
    force = np.linalg.norm(weights[1:] / np.linalg.norm(offsets, axis=1) @ offsets)
    weights[0] = force * (1 + rng.choice([-1, -1, 1]) * 10 ** rng.uniform(-13, -1))
    return points, weights


def make_near_tight_pair(rng, points, weights):
    points, weights = make_near_vertex(rng, points, weights)
    weights[0] /= 2
    clone = points[0] + 10 ** rng.uniform(-14, -3) * rng.standard_normal(points.shape[1])
    return np.vstack([points, clone]), np.append(weights, weights[0])


def make_near_collinear(rng, points, weights):
    points[:, 1:] *= 10 ** rng.uniform(-5, -1)
    rotation = np.linalg.qr(rng.standard_normal((points.shape[1],) * 2))[0]
    return points @ rotation, np.ones(len(points))


def make_duplicates(rng, points, weights):
    rows = np.append(np.arange(3), rng.integers(len(points), size=len(points)))
    return points[rows], np.ones(len(rows))


def make_far_outliers(rng, points, weights):
    outliers = (len(points) - 1) // 2
    points[:outliers] *= 10 ** rng.uniform(3, 300, (outliers, 1))
    return points, np.ones(len(points))


def make_two_clusters(rng, points, weights):
    points *= 10 ** rng.uniform(-5, -1)
    points[::2] += rng.standard_normal(points.shape[1])
    return points, np.ones(len(points))


def make_nested_scales(rng, points, weights):
    return points * 10 ** rng.uniform(-12, 12, (len(points), 1)), weights


def make_uneven_weights(rng, points, weights):
    return points, weights**8


HARD = [
    make_near_vertex,
    make_near_tight_pair,
    make_near_collinear,
    make_duplicates,
    make_far_outliers,
    make_two_clusters,
    make_nested_scales,
    make_uneven_weights,
]


def draw(family, seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(3, 14)
    dim = rng.integers(2, 5)
    return family(rng, rng.standard_normal((count, dim)), rng.uniform(0.5, 2, count))


def compute_relative_error(points, weights, repeats):
    median = geometric_median(np.tile(points, repeats), weights)[: points.shape[1]]
    spread = np.sort(np.abs(points - median).max(axis=1))[1]
    return compute_exact_error(points, weights, median) / max(np.abs(median).max(), spread)


@both_routes
@pytest.mark.parametrize("scale", [1, 1e-150, 1e150])
@pytest.mark.parametrize("far", [1e30, 1e200, 1e308])
def test_only_the_direction_of_a_far_point_counts(far, scale, repeats):
    points = np.vstack([np.multiply(CLUSTER, scale), [max(far, 1e30 * scale)] * 2])
    median = geometric_median(np.tile(points, repeats))[:2] / scale
    assert compute_exact_error(np.array([*CLUSTER, [1e30, 1e30]]), np.ones(5), median) < 1e-12


@both_routes
@pytest.mark.parametrize("family", HARD)
def test_hard_cases(family, repeats):
    for seed in range(25):
        assert compute_relative_error(*draw(family, seed), repeats) < 1e-9, seed
