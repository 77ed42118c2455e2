"""The geometric median of points that are known only by their inner products."""

import numpy as np
import pytest
from medians import KITE, KNOWN
from numpy.testing import assert_allclose, assert_array_equal

from fastlrmr.aggregators._median import compute_median_weights_from_gram, geometric_median


def test_gram_gives_the_median_of_projectors():
    rng = np.random.default_rng(0)
    bases = rng.standard_normal((12, 2)) + 0.1 * rng.standard_normal((7, 12, 2))
    bases[:2] = rng.standard_normal((12, 2))
    bases = np.linalg.qr(bases)[0]
    projectors = (bases @ bases.transpose(0, 2, 1)).reshape(7, -1)
    shares = compute_median_weights_from_gram(projectors @ projectors.T)
    assert_allclose(shares @ projectors, geometric_median(projectors), atol=1e-11)


@pytest.mark.parametrize("name", KNOWN)
def test_gram_gives_the_known_medians(name):
    points, counts, expected = KNOWN[name]
    points = np.repeat(points, counts or 1, axis=0)
    assert_allclose(
        compute_median_weights_from_gram(points @ points.T) @ points, expected, atol=1e-11
    )


def test_gram_ignores_non_finite_points():
    points = np.array([*KITE, [np.nan, 0]])
    assert_array_equal(compute_median_weights_from_gram(points @ points.T), [0, 1, 0, 0, 0])


@pytest.mark.parametrize(
    ("gram", "message"),
    [
        (np.ones((2, 3)), r"shape \(L, L\)"),
        ([[np.nan]], "no finite point"),
        ([[1, np.inf], [np.inf, 1]], "non-finite inner product"),
    ],
)
def test_a_bad_gram_is_named(gram, message):
    with pytest.raises(ValueError, match=message):
        compute_median_weights_from_gram(gram)
