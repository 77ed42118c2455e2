"""Centred federated PCA on nodes whose means differ, against PCA of the pooled samples."""

import numpy as np
import pytest

import fastlrmr as lr
from fastlrmr._base.linalg import gaussian, orthonormal

N = 12


def make_shards(dtype=float, node_count=10):
    """Return shards that vary most along axis 1, and whose means are spread along axis 0."""
    shards = gaussian(np.random.default_rng(0), (node_count, 200, N), dtype)
    shards[..., 1] *= 3
    shards[..., 0] += np.random.default_rng(1).permutation(np.linspace(-10, 10, node_count))[
        :, None
    ]
    return shards


def compute_pooled_pca(shards):
    return lr.federated_pca([np.vstack(shards)], 2, center=True)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("node_count", [2, 10, 150])
@pytest.mark.parametrize("options", [{}, {"groups": 2}, {"method": "power"}], ids=str)
def test_variance_between_nodes_is_counted(options, node_count, dtype):
    rotation = orthonormal(gaussian(np.random.default_rng(2), (N, N), dtype))
    shards = make_shards(dtype, node_count) @ rotation + 50
    result = lr.federated_pca(shards, 2, center=True, **options)
    expected = compute_pooled_pca(shards)
    assert max(map(lr.subspace_distance, result.U.T, expected.U.T)) < 0.05
    for name in ("explained_variance", "explained_variance_ratio", "mean"):
        np.testing.assert_allclose(getattr(result, name), getattr(expected, name), rtol=0.03)
    assert result.suspects == []


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_scale_of_the_samples_does_not_matter(scale):
    result, expected = (lr.federated_pca(make_shards() * s, 2, center=True) for s in (scale, 1))
    np.testing.assert_allclose(result.U, expected.U, atol=1e-9)


def test_nodes_with_constant_samples_have_only_variance_between_them():
    shards = np.linspace(-1, 1, 9)[:, None, None] * np.broadcast_to([3.0, 4, 0], (5, 3))
    result = lr.federated_pca(shards, 1, center=True)
    np.testing.assert_allclose(result.U.ravel(), [0.6, 0.8, 0], atol=1e-9)


def test_a_shift_of_a_minority_is_left_out_and_reported():
    shards = make_shards()
    shards[[2, 7], :, 5] += 40
    result = lr.federated_pca(shards, 2, center=True)
    assert result.suspects == [2, 7]
    assert lr.subspace_distance(result.U, np.eye(N, 2)) < 0.05


@pytest.mark.parametrize("across", [3, 6, 12, 25, 1e30])
@pytest.mark.parametrize("along", [0, 3, 6, 12])
@pytest.mark.parametrize("node_count", [10, 40])
def test_colluding_means_cannot_add_a_component(node_count, along, across):
    """A shift along the honest spread as well as across it rotates the means' principal axes."""
    shards = make_shards(node_count=node_count)
    shards[: 3 * node_count // 10] -= shards[: 3 * node_count // 10].mean(axis=1, keepdims=True)
    shards[: 3 * node_count // 10] += np.r_[along, np.zeros(N - 2), across]
    result = lr.federated_pca(shards, 2, center=True)
    assert lr.subspace_distance(result.U, np.eye(N, 2)) < 0.1


@pytest.mark.parametrize("attack", lr.attacks.ATTACKS)
def test_no_named_attack_changes_the_subspace(attack):
    adversary = lr.Adversary(attack, [0, 1, 2])
    result = lr.federated_pca(make_shards(), 2, center=True, adversary=adversary)
    assert lr.subspace_distance(result.U, np.eye(N, 2)) < 0.1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("node_count", [10, 40])
def test_colluding_means_are_rejected_beside_two_honest_directions(node_count, seed):
    fault_count = 3 * node_count // 10
    rng = np.random.default_rng(seed)
    shards = rng.normal(size=(node_count, 400, N))
    shards[..., 2] *= 3
    shards[fault_count:, :, :2] += rng.normal(0, 8, (node_count - fault_count, 1, 2))
    shards[:fault_count] += np.r_[8, np.zeros(N - 2), 16]
    result = lr.federated_pca(shards, 3, center=True)
    assert lr.subspace_distance(result.U, np.eye(N, 3)) < 0.1
