"""The Cython loops over the nodes' replies."""

import numpy as np
import pytest

from fastlrmr._kernels.round import agreement

SEEDS = pytest.mark.parametrize("seed", range(6))


def upper_median(values):
    return np.sort(values)[..., values.shape[-1] // 2]


def test_invalid_replies_are_found_and_their_bytes_counted():
    rows = np.array([[0, 1], [np.nan, 0], [0, 1.1], [-np.inf, 0], [0.5, 0.5]])
    stacks = {"unit": rows, "valid": np.zeros((2, 3, 3)), "complex": np.array([1, 3j])}
    faults = {"unit": [1, 2, 3], "complex": [1]}
    assert agreement.check_replies(stacks, {"unit": (0, 1)}, (-2, 2)) == (256, faults)


@SEEDS
def test_the_median_and_the_step_gains(seed):
    weights, dofs = np.random.default_rng(seed).random((2, seed + 2))
    weights[0] = 0
    assert agreement.find_upper_median(dofs) == upper_median(dofs)
    expected = (weights**2 / dofs).sum(), dofs[1:].sum(), dofs.sum()
    np.testing.assert_allclose(agreement.compute_step_gains(weights, dofs), expected)


def test_discount_shares():
    shares, excess, copies = np.array([[1, 9, 1, 1, 1], [1.2, 1, 2.6, 4.1, 1], [1, 1, 1, 1, 4]])
    weights, near_count, total = agreement.discount_shares(shares, excess, copies, 1.5, 1.3, 4)
    np.testing.assert_allclose(weights, [1, 1.5, 0.5, 0, 0.25])
    assert (near_count, total) == (4, pytest.approx(3.25))


@SEEDS
def test_measure_and_covariance(seed):
    rng = np.random.default_rng(seed)
    count = 3 + 3 * seed
    points = rng.standard_normal((count, 4))
    shares = rng.integers(1, 5, count).astype(float)
    variance, relative, excess, copies = agreement.measure_spread(points @ points.T, shares, 0.7)
    np.testing.assert_allclose(relative, shares / upper_median(shares))
    distances = ((points[:, None] - points) ** 2).sum(axis=2) / (
        1 / relative[:, None] + 1 / relative
    )
    radii = upper_median(distances)
    assert variance == pytest.approx(upper_median(radii))
    np.testing.assert_allclose(excess, np.maximum(2 * radii / variance - 1, 1))
    np.testing.assert_allclose(copies, np.maximum(1 - distances / (0.7 * variance), 0).sum(axis=1))

    offsets = points - shares @ points / shares.sum()
    top = np.linalg.eigvalsh(offsets.T * shares @ offsets)[-1]
    assert agreement.center_gram_above(points @ points.T, shares, 1.001 * top) is None
    centred = agreement.center_gram_above(points @ points.T, shares, 0.999 * top)
    np.testing.assert_allclose(centred, offsets @ offsets.T, atol=1e-13)
