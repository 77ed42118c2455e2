"""Federated PCA, against the SVD of pooled samples and textbook power methods."""

import pickle

import numpy as np
import pytest

import fastlrmr as lr
from fastlrmr._base.linalg import adjoint, gaussian, orthonormal
from fastlrmr._base.principal import compute_principal_basis

VARIANTS = pytest.mark.parametrize(
    "options",
    [{}, {"groups": 3}, *({"method": m} for m in ("subspace_median", "power", "resilient_power"))],
    ids=str,
)
SPECTRA = {
    "wide gap": lambda i: np.where(i < 3, 3, 1 - i / 1000),
    "slow decay": lambda i: 1 / (1 + i),
    "tiny gap": lambda i: 1 - 1e-4 * i,
    "close neighbour": lambda i: np.where(i < 3, 1.001, 0.5 + 0.5 * (i == 3)),
    "exact rank": lambda i: 1.0 * (i < 3),
    "steep": lambda i: 0.1 ** np.minimum(i, 20),
    "ill-conditioned": lambda i: 1e-2 ** np.minimum(i, 20),
}


def draw(counts=(150,) * 7, n=40, rank=3, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    axes = orthonormal(gaussian(rng, (n, n), dtype))
    mixing = (axes * np.where(np.arange(n) < rank, 5, 1)).T
    return axes[:, :rank], [gaussian(rng, (count, n), dtype) @ mixing for count in counts]


def pooled(shards, rank=3):
    return np.linalg.svd(np.vstack(shards).T, full_matrices=False)[0][:, :rank]


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize(
    ("samples", "n", "dtype"),
    [(20, 30, float), (30, 20, complex), (90, 120, complex), (150, 90, float)],
)
def test_local_basis_is_accurate_on_any_spectrum(spectrum, samples, n, dtype):
    rng = np.random.default_rng(0)
    size = min(samples, n)
    U, V = (orthonormal(gaussian(rng, (rows, size), dtype)) for rows in (n, samples))
    basis = compute_principal_basis((V * SPECTRA[spectrum](np.arange(size))) @ U.T, 3)
    assert lr.subspace_distance(basis, U[:, :3]) < 1e-9


@pytest.mark.parametrize("gap", [0.5, 1e-4])
def test_local_basis_of_a_large_shard(gap):
    values = np.r_[1 + gap, np.linspace(1, 0.1, 709)]
    assert lr.subspace_distance(compute_principal_basis(np.diag(values), 1), np.eye(710, 1)) < 1e-9


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("options", [{"method": "power"}, {"groups": 1}], ids=str)
def test_power_method_finds_the_pooled_subspace(dtype, options):
    _, shards = draw((2, 50, 300), dtype=dtype)
    assert lr.subspace_distance(lr.federated_pca(shards, 3, **options).U, pooled(shards)) < 1e-12


def test_resilient_power_matches_a_textbook_loop():
    _, shards = draw((50, 80, 110, 140))
    U = orthonormal(gaussian(np.random.default_rng(0), (40, 3), float))
    for _ in range(4):
        products = [(shard.T @ shard @ U).ravel() / len(shard) for shard in shards]
        U = orthonormal(lr.geometric_median(products).reshape(U.shape))
    result = lr.federated_pca(shards, 3, method="resilient_power", iterations=4)
    assert lr.subspace_distance(result.U, U) < 1e-10


@pytest.mark.parametrize("groups", [None, 3])
def test_published_rule_is_the_median_of_the_local_bases(groups):
    _, shards = draw((100,) * 6)
    bases = [pooled(part) for part in np.split(np.array(shards), groups or 6)]
    result = lr.federated_pca(shards, 3, method="subspace_median", groups=groups)
    assert lr.subspace_distance(result.U, lr.subspace_median(bases, rule="nearest")) < 1e-12


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("attack", lr.attacks.ATTACKS)
def test_default_resists_every_attack(attack, dtype):
    U, shards = draw(dtype=dtype)
    result = lr.federated_pca(shards, 3, adversary=lr.Adversary(attack, [0, 1]))
    assert lr.subspace_distance(U, result.U) < 1.5 * lr.subspace_distance(U, pooled(shards[2:]))
    assert set(result.suspects) <= {0, 1}


@pytest.mark.parametrize("attack", ["ones", "alternating", "orthogonal", "nan", "zero", "decoy"])
def test_gross_attackers_are_named_and_cost_nothing(attack):
    U, shards = draw()
    result = lr.federated_pca(shards, 3, adversary=lr.Adversary(attack, [2, 5]))
    honest = pooled([shard for node, shard in enumerate(shards) if node not in (2, 5)])
    assert lr.subspace_distance(U, result.U) < 1.1 * lr.subspace_distance(U, honest)
    assert result.suspects == np.flatnonzero(result.weights == 0).tolist() == [2, 5]


def test_an_attacker_breaks_the_power_method_but_only_its_own_group():
    U, shards = draw((150,) * 6)
    adversary = lr.Adversary("gaussian", [3])
    assert (
        lr.subspace_distance(U, lr.federated_pca(shards, 3, method="power", adversary=adversary).U)
        > 0.9
    )
    result = lr.federated_pca(shards, 3, groups=3, adversary=adversary)
    assert lr.subspace_distance(U, result.U) < 0.1
    assert result.suspects == [2, 3]


def test_unequal_honest_shards_are_all_used_and_none_is_accused():
    errors = []
    for seed in range(30):
        U, shards = draw((15, 60, 100, 150, 400), seed=seed)
        result = lr.federated_pca(shards, 3)
        assert result.suspects == []
        errors.append([lr.subspace_distance(U, V) for V in (result.U, pooled(shards))])
    ours, best = np.mean(errors, axis=0)
    assert ours < 1.2 * best


@VARIANTS
@pytest.mark.parametrize("scale", [1e-300, 1e-39, 1e39, 1e300])
@pytest.mark.parametrize("dtype", [float, complex])
def test_any_scale_gives_the_same_orthonormal_basis(options, scale, dtype):
    _, shards = draw(dtype=dtype)
    result = lr.federated_pca([shard * scale for shard in shards], 3, **options)
    assert lr.subspace_distance(result.U, lr.federated_pca(shards, 3, **options).U) < 1e-10
    np.testing.assert_allclose(adjoint(result.U) @ result.U, np.eye(3), atol=1e-13)
    assert result.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("options", [{}, {"groups": 7}], ids=str)
@pytest.mark.parametrize("size", [0, 1e300])
def test_a_poisoned_shard_is_named(options, size):
    U, shards = draw()
    shards[4] = size * np.random.default_rng(1).normal(size=shards[4].shape)
    result = lr.federated_pca(shards, 3, **options)
    assert result.suspects == [4]
    assert lr.subspace_distance(U, result.U) < 0.1


@VARIANTS
def test_zero_data_gives_some_basis(options):
    U = lr.federated_pca(np.zeros((3, 100, 90)), 2, **options).U
    np.testing.assert_allclose(U.T @ U, np.eye(2), atol=1e-14)


def test_any_array_layout_gives_the_same_bits():
    shards = [(10 * shard).round() for shard in draw((50,) * 4)[1]]
    shards[0].flags.writeable = False
    mixed = [shards[0], shards[1].astype(int).tolist(), shards[2].astype("f4"), shards[3].copy("F")]
    result = pickle.loads(pickle.dumps(lr.federated_pca(iter(mixed), 3)))
    np.testing.assert_array_equal(result.U, lr.federated_pca(shards, 3).U)


@pytest.mark.parametrize("method", ["auto", "power"])
def test_threads_do_not_change_the_bits(method):
    _, shards = draw((400,) * 3, n=200)
    one, two = (lr.federated_pca(shards, 3, method=method, n_threads=t).U for t in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_a_majority_of_invalid_replies_is_an_error():
    with pytest.raises(RuntimeError, match="only 3 of 7 nodes"):
        lr.federated_pca(draw()[1], 3, adversary=lr.Adversary("nan", range(4)))


@pytest.mark.parametrize("value", [np.nan, -np.inf, complex(0, np.nan)])
def test_non_finite_samples_are_located(value):
    _, shards = draw(dtype=type(value))
    shards[2][5, 7] = value
    with pytest.raises(ValueError, match=r"shards\[2\]\[5, 7\] is"):
        lr.federated_pca(shards, 3)


@pytest.mark.parametrize(
    ("shards", "options", "message"),
    [
        ([], {}, "one .* array for each node"),
        (np.ones((5, 4)), {}, r"pass \[X\]"),
        (np.ones((3, 5, 4)), {"adversary": "alie"}, r"must be an Adversary\(attack, nodes\)"),
        ([np.ones((5, 4)), np.ones((4, 5))], {}, r"shards\[1\] has \(4, 5\)"),
        ([np.ones((5, 4)), np.ones((1, 4))], {}, "shard 1 has only 1.*groups="),
        (np.ones((3, 5, 1)), {}, "rank must be an integer from 1 to 1"),
        (np.ones((3, 5, 4)), {"method": "svd"}, "method must be one of"),
        (np.ones((3, 5, 4)), {"groups": 4}, "groups must be"),
        (np.ones((3, 5, 4)), {"groups": 2, "method": "power"}, "when there are groups"),
    ],
)
def test_bad_input_is_explained(shards, options, message):
    with pytest.raises(ValueError, match=message):
        lr.federated_pca(shards, 2, **options)
