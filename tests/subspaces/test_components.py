"""The mean, the order and the variances of federated PCA, against those of the pooled samples."""

import numpy as np
import pytest

import fastlrmr as lr
from fastlrmr._base.linalg import gaussian, orthonormal

N = 20
SAMPLES = 400
DTYPES = pytest.mark.parametrize("dtype", [float, complex])


def draw(deviations=(9, 6, 3), dtype=float, nodes=10):
    rng = np.random.default_rng(0)
    axes = orthonormal(gaussian(rng, (N, N), dtype))
    mixing = (axes * np.r_[deviations, np.ones(N - len(deviations))]).T
    return gaussian(rng, (nodes, SAMPLES, N), dtype) @ mixing + 50 * gaussian(rng, (N,), dtype)


def pooled(shards):
    samples = np.vstack(shards)
    values, vectors = np.linalg.eigh(np.cov(samples.T))
    return samples.mean(axis=0), values[::-1], vectors[:, ::-1]


def assert_near_pooled(result, shards):
    """Each bound is about three standard errors of one node's own estimate."""
    mean, values, vectors = pooled(shards)
    bound = 3 / SAMPLES**0.5
    top = values[:3]
    np.testing.assert_allclose(result.explained_variance, top, rtol=2**0.5 * bound)
    np.testing.assert_allclose(result.explained_variance_ratio, top / values.sum(), 2**0.5 * bound)
    assert max(map(lr.subspace_distance, result.U.T, vectors.T)) < bound
    assert (abs(result.transform(mean)) < bound * top**0.5).all()
    assert np.linalg.norm(result.mean - mean) < bound * values.sum() ** 0.5


@DTYPES
def test_one_shard_gives_the_textbook_result(dtype):
    shards = draw(dtype=dtype, nodes=1)
    result = lr.federated_pca(shards, 3, center=True)
    mean, values, vectors = pooled(shards)
    np.testing.assert_allclose(result.mean, mean)
    np.testing.assert_allclose(result.explained_variance, values[:3])
    np.testing.assert_allclose(result.explained_variance_ratio, values[:3] / values.sum())
    assert max(map(lr.subspace_distance, result.U.T, vectors.T)) < 1e-10
    np.testing.assert_allclose(result.U[abs(result.U).argmax(0), range(3)], abs(result.U).max(0))
    covariance = np.cov(result.transform(shards[0]).T)
    np.testing.assert_allclose(covariance, np.diag(values[:3]), atol=1e-9)
    np.testing.assert_array_equal(shards, draw(dtype=dtype, nodes=1))


def test_without_centring_the_variances_are_mean_squares():
    shards = np.split(draw(nodes=1)[0], [30, 100])
    result = lr.federated_pca(shards, 2, method="power")
    singular = np.linalg.svd(np.vstack(shards), compute_uv=False)
    np.testing.assert_allclose(result.explained_variance, singular[:2] ** 2 / SAMPLES)
    assert not result.mean.any()


@DTYPES
@pytest.mark.parametrize("deviations", [(9, 6, 3), (1e4, 8, 4)], ids=["mild", "steep"])
@pytest.mark.parametrize("attack", lr.attacks.ATTACKS)
@pytest.mark.parametrize("kinds", [None, ("scale", "mean", "gram", "log_variance")], ids=str)
def test_every_attack_leaves_the_mean_and_the_variances(attack, deviations, dtype, kinds):
    """With `kinds`, the attackers' bases are honest, so no other message exposes them."""

    def corruption(view):
        return lr.attacks.ATTACKS[attack](view) if not kinds or view.kind in kinds else view.own

    shards = draw(deviations, dtype)
    result = lr.federated_pca(shards, 3, center=True, adversary=lr.Adversary(corruption, [0, 1, 2]))
    assert_near_pooled(result, shards[3:])
    assert set(result.suspects) <= {0, 1, 2}


@pytest.mark.parametrize("options", [{"groups": 5}, {"method": "subspace_median"}], ids=str)
@pytest.mark.parametrize("attack", lr.attacks.ATTACKS)
def test_so_do_the_other_robust_methods(attack, options):
    shards = draw()
    result = lr.federated_pca(
        shards, 3, center=True, adversary=lr.Adversary(attack, [0]), **options
    )
    assert_near_pooled(result, shards[1:])


@pytest.mark.parametrize("kind", ["scale", "mean", "gram", "log_variance"])
@pytest.mark.parametrize("value", [-1e59, 1e59, 1e308, None])
def test_an_extreme_reply_of_one_kind_does_no_harm(kind, value):
    byzantine = lr.Adversary(lambda view: value if view.kind == kind else view.own, [0, 1, 2])
    assert_near_pooled(lr.federated_pca(draw(), 3, center=True, adversary=byzantine), draw()[3:])


def test_a_large_mean_does_not_hide_attackers():
    shards = draw() + 1e11
    shards[:3] += 30
    assert_near_pooled(lr.federated_pca(shards, 3, center=True), shards[3:])


@pytest.mark.parametrize("scale", [1e-300, 1e-100, 1e100, 1e305])
def test_any_scale_gives_the_same_components(scale):
    result, plain = (lr.federated_pca(draw() * each, 3, center=True) for each in (scale, 1))
    np.testing.assert_allclose(result.U, plain.U, atol=1e-9)
    np.testing.assert_allclose(result.mean / scale, plain.mean)
    np.testing.assert_allclose(result.explained_variance_ratio, plain.explained_variance_ratio)


def test_constant_samples_have_no_variance():
    result = lr.federated_pca(np.full((3, 4, 5), 2.0), 2, center=True)
    np.testing.assert_allclose(result.mean, 2)
    assert [*result.explained_variance, *result.explained_variance_ratio] == [0] * 4


def test_bad_input_is_explained():
    with pytest.raises(ValueError, match="shard 1 has 1; merge"):
        lr.federated_pca([np.eye(3), np.ones((1, 3))], 1, center=True, groups=1)
    with pytest.raises(ValueError, match="only 1 once centring"):
        lr.federated_pca([np.eye(2, 3)], 2, center=True)
    with pytest.raises(ValueError, match="center must be True or False"):
        lr.federated_pca([np.eye(3)], 1, center=np.zeros(3))
    result = lr.federated_pca([np.eye(3)], 1)
    with pytest.raises(ValueError, match=r"shape \(count, 3\) or \(3,\); got \(3, 2\)"):
        result.transform(np.ones((3, 2)))
    with pytest.raises(ValueError, match=r"samples\[0, 1\] is nan"):
        result.transform([0, np.nan, 0])
